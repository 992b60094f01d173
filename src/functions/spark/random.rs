//! The functions that give another value each time, and the few that tell about the session or stop a statement.

use std::sync::atomic::{AtomicI64, Ordering};

use datafusion::arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::Entry;
use super::arrays::list;
use super::call::{Call, Typed};
use super::kernel::{Double, Kind, Long, Put, Str, each_row};
use super::lists::{Lists, check_count};
use super::types::STRING;
use crate::error::{Error, ErrorClass, Result};

const ALPHANUMERIC: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// In the configuration of a server's session.
#[cfg_attr(not(feature = "serve"), allow(dead_code))]
pub(crate) struct UserName(pub String);

pub(super) const FUNCTIONS: &[Entry] = &[
    ("rand|random([seed])", |call| drawn::<Double, _>(call, 0, Generator::uniform)),
    ("randn([seed])", |call| drawn::<Double, _>(call, 0, Generator::gaussian)),
    ("uniform(min, max[, seed])", |call| {
        let ty = call.unified([0, 1])?[0].ty.clone();
        let (low, high) = (call.to(0, &DataType::Float64)?, call.to(1, &DataType::Float64)?);
        let offset = call.apply(
            "*",
            [call.apply("-", [high, low.clone()])?, drawn::<Double, _>(call.clone(), 2, Generator::uniform)?],
        )?;
        call.context.cast(call.apply("+", [low, offset])?, &ty)
    }),
    ("randstr(length[, seed])", |mut call| {
        let length = usize::try_from(i64::try_from(call.constant(0)?.cast_to(&DataType::Int64)?)?)
            .map_err(|_| call.mismatch())?;
        check_count(length.saturating_mul(8192))?;
        drawn::<Str, _>(call, 1, move |from| {
            (0..length)
                .map(|_| char::from(ALPHANUMERIC[(from.bits(32) as i32).unsigned_abs() as usize % 62]))
                .collect::<String>()
        })
    }),
    ("uuid()", |call| drawn::<Str, _>(call, 0, |_| uuid::Uuid::new_v4().to_string())),
    ("shuffle(array)", |call| {
        let all = list(&call, 0)?;
        let shuffled = |places: std::ops::Range<usize>| {
            let mut places: Vec<_> = places.collect();
            rand::seq::SliceRandom::shuffle(&mut places[..], &mut rand::rng());
            Ok(Some(places))
        };
        Ok(call
            .kernel(vec![all.clone()], all.ty, move |args| {
                Lists::of(&args.array(0)?)?.select(|_, places| shuffled(places))
            })
            .volatile())
    }),
    ("monotonically_increasing_id()", |call| {
        let next = AtomicI64::new(0);
        let numbered = call.kernel(Vec::new(), DataType::Int64, move |args| {
            let first = next.fetch_add(args.rows as i64, Ordering::Relaxed);
            each_row::<Long, _>(args.rows, &DataType::Int64, |row| Ok(first + row as i64))
        });
        Ok(numbered.volatile())
    }),
    ("spark_partition_id()", |_| Ok(Typed::literal(0))),
    ("current_user|user|session_user()", |call| {
        let remote = call.context.state.config().get_extension::<UserName>().map(|user| user.0.clone());
        let local = || ["USER", "USERNAME"].iter().find_map(|name| std::env::var(name).ok());
        Ok(Typed::text(&remote.or_else(local).unwrap_or_default()))
    }),
    ("version()", |_| Ok(Typed::text(concat!("4.1.0 nunatak-", env!("CARGO_PKG_VERSION"))))),
    ("raise_error(errorParms)", |call| {
        let raised = call.kernel(vec![call.to(0, &STRING)?], DataType::Null, |args| {
            Err(Error::of(ErrorClass::UserRaised, args.column::<Str>(0)?.get(0).unwrap_or("null")))
        });
        Ok(raised.volatile())
    }),
    ("assert_true(expr[, message])", |call| {
        let call = call.or(1, Typed::text("an assertion is not true"));
        call.apply("if", [call.arg(0), Typed::null(), call.apply("raise_error", [call.arg(1)])?])
    }),
];

/// Spark's XORShift generator. With a seed, it gives the numbers that Spark gives in its first partition.
struct Generator {
    state: u64,
    spare: Option<f64>,
}

impl Generator {
    fn new(seed: i64) -> Result<Self> {
        let hash = |salt| murmur3::murmur3_32(&mut &seed.to_be_bytes()[..], salt);
        let low = hash(0x3c07_4a61)?;
        Ok(Self { state: u64::from(hash(low)?) << 32 | u64::from(low), spare: None })
    }

    fn bits(&mut self, count: u32) -> u64 {
        self.state ^= self.state << 21;
        self.state ^= self.state >> 35;
        self.state ^= self.state << 4;
        self.state & ((1 << count) - 1)
    }

    fn uniform(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / 2_f64.powi(53)
    }

    /// By the polar method, which gives two numbers at a time.
    fn gaussian(&mut self) -> f64 {
        while self.spare.is_none() {
            let (x, y) = (2.0 * self.uniform() - 1.0, 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square < 1.0 && square != 0.0 {
                let factor = (-2.0 * square.ln() / square).sqrt();
                self.spare = Some(y * factor);
                return x * factor;
            }
        }
        self.spare.take().unwrap_or_default()
    }
}

/// The call may have a seed at `place`.
fn drawn<K: Kind, T: Put<K>>(
    mut call: Call,
    place: usize,
    draw: impl Fn(&mut Generator) -> T + Send + Sync + 'static,
) -> Result<Typed> {
    let seed = match call.args.len() > place {
        true => i64::try_from(call.constant(place)?.cast_to(&DataType::Int64)?).unwrap_or(0),
        false => rand::random(),
    };
    let (generator, ty) = (Mutex::new(Generator::new(seed)?), K::ty(&call));
    let values = call.kernel(Vec::new(), ty.clone(), move |args| {
        let mut generator = generator.lock();
        each_row::<K, _>(args.rows, &ty, |_| Ok(draw(&mut generator)))
    });
    Ok(values.volatile())
}

/// The numbers of `java.util.Random`, whose documentation gives the formula.
pub(super) struct JavaRandom(u64);

impl JavaRandom {
    const FACTOR: u64 = 0x0005_DEEC_E66D;

    pub fn new(seed: u64) -> Self {
        Self(seed ^ Self::FACTOR)
    }

    fn next(&mut self, bits: u32) -> u64 {
        self.0 = self.0.wrapping_mul(Self::FACTOR).wrapping_add(11) & ((1 << 48) - 1);
        self.0 >> (48 - bits)
    }

    pub fn next_double(&mut self) -> f64 {
        ((self.next(26) << 27) + self.next(27)) as f64 / (1_u64 << 53) as f64
    }
}
