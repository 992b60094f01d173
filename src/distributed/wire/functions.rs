//! Encodes functions, and our one expression. A function travels only if the executor's will equal it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Expr, Plan};
use crate::dialect::{Chain, Product, StepFunction, decimal_sum, install as with_dialect};
use crate::dml::{Assign, WithField};
use crate::error::Error;
use crate::functions::{Conversion, at_most_one};
use crate::upkeep::{Curve, Encode};
use crate::upstream::ShieldFunction;
use crate::upstream::sliding_frames::sliding;
use crate::write::only_child;
use crate::write::wire::KeySpec;

/// Has the functions that every executor has.
pub(in crate::distributed) static STOCK: LazyLock<SessionState> =
    LazyLock::new(|| with_dialect(SessionStateBuilder::new().with_default_features().build()).build());

const SORTED: &[u8] = b"sorted";
const SLIDING: &[u8] = b"sliding";
const DECIMAL_SUM: &[u8] = b"decimal sum";

/// How to make a scalar function.
#[derive(Serialize, Deserialize)]
enum Recipe {
    Stock { name: String, follows_settings: bool },
    AtMostOne,
    Assign(Assign),
    Chain(Chain),
    Conversion(Conversion),
    Encode(Encode),
    Product(Product),
    Shield(ShieldFunction),
    Step(StepFunction),
    WithField(WithField),
    Curve(Curve),
}

impl Recipe {
    /// Those that might make it.
    fn candidates(function: &ScalarUDF) -> impl Iterator<Item = Self> {
        let inner = function.inner();
        let own = [
            inner.downcast_ref().cloned().map(Self::Assign),
            inner.downcast_ref().cloned().map(Self::Chain),
            inner.downcast_ref().cloned().map(Self::Encode),
            inner.downcast_ref().cloned().map(Self::Product),
            inner.downcast_ref().cloned().map(Self::Shield),
            inner.downcast_ref().cloned().map(Self::Step),
            inner.downcast_ref().cloned().map(Self::WithField),
            inner.downcast_ref().cloned().map(Self::Curve),
            Conversion::of(function).map(Self::Conversion),
        ];
        let names = std::iter::once(function.name()).chain(function.aliases().iter().map(String::as_str));
        let stock = names
            .flat_map(|name| [false, true].map(|follows_settings| Self::Stock { name: name.into(), follows_settings }));
        own.into_iter().flatten().chain(stock).chain([Self::AtMostOne])
    }

    fn function(self, options: &ConfigOptions) -> Option<Arc<ScalarUDF>> {
        Some(Arc::new(match self {
            Self::Stock { name, follows_settings: false } => return STOCK.scalar_functions().get(&name).cloned(),
            Self::Stock { name, .. } => STOCK.scalar_functions().get(&name)?.inner().with_updated_config(options)?,
            Self::AtMostOne => return Some(at_most_one()),
            Self::Assign(function) => function.into(),
            Self::Chain(function) => function.into(),
            Self::Conversion(conversion) => conversion.function(),
            Self::Encode(function) => function.into(),
            Self::Product(function) => function.into(),
            Self::Shield(function) => function.into(),
            Self::Step(function) => function.into(),
            Self::WithField(function) => function.into(),
            Self::Curve(function) => function.into(),
        }))
    }
}

#[derive(Debug)]
pub(super) struct Functions {
    options: Arc<ConfigOptions>,
    /// The first function that could not be encoded.
    pub missing: Mutex<Option<String>>,
}

impl Functions {
    pub fn new(options: &Arc<ConfigOptions>) -> Self {
        Self { options: Arc::clone(options), missing: Mutex::default() }
    }

    fn refuse(&self, name: &str) -> Result<()> {
        self.missing.lock().get_or_insert_with(|| name.to_owned());
        Err(Error::unsupported(format!("executors lack the function {name}")).into())
    }

    fn by_name<T: PartialEq>(&self, name: &str, function: &T, stock: &HashMap<String, Arc<T>>) -> Result<()> {
        if stock.get(name).is_some_and(|stock| **stock == *function) { Ok(()) } else { self.refuse(name) }
    }
}

impl PhysicalExtensionCodec for Functions {
    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        let encoded = Recipe::candidates(function).filter_map(|recipe| serde_json::to_vec(&recipe).ok());
        let mut right = encoded.filter(|bytes| self.try_decode_udf("", bytes).is_ok_and(|made| *made == *function));
        right.next().map_or_else(
            || self.refuse(function.name()),
            |bytes| {
                *buffer = bytes;
                Ok(())
            },
        )
    }

    fn try_decode_udf(&self, name: &str, buffer: &[u8]) -> Result<Arc<ScalarUDF>> {
        let function = serde_json::from_slice::<Recipe>(buffer).map_err(Error::invalid)?.function(&self.options);
        Ok(function.ok_or_else(|| Error::unsupported(format!("the executor lacks the function {name}")))?)
    }

    /// A stock function needs no bytes, unless a rule has put a variant in its place.
    fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> Result<()> {
        let is_made_by =
            |bytes: &&[u8]| self.try_decode_udaf(function.name(), bytes).is_ok_and(|made| *made == *function);
        let Some(bytes) = [&[], SORTED, SLIDING, DECIMAL_SUM].into_iter().find(is_made_by) else {
            return self.refuse(function.name());
        };
        buffer.extend(bytes);
        Ok(())
    }

    fn try_decode_udaf(&self, name: &str, buffer: &[u8]) -> Result<Arc<AggregateUDF>> {
        let function = match STOCK.aggregate_functions().get(name) {
            Some(stock) if buffer == SORTED => AggregateUDF::clone(stock).with_beneficial_ordering(true)?.map(Arc::new),
            Some(stock) if buffer == SLIDING => sliding(stock),
            _ if buffer == DECIMAL_SUM => Some(decimal_sum()),
            stock => stock.cloned(),
        };
        Ok(function.ok_or_else(|| Error::unsupported(format!("the executor lacks the function {name}")))?)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        self.by_name(function.name(), function, STOCK.window_functions())
    }

    fn try_encode_higher_order_function(&self, function: &HigherOrderUDF, _: &mut Vec<u8>) -> Result<()> {
        self.by_name(function.name(), function, STOCK.higher_order_functions())
    }

    fn try_encode_expr(&self, expr: &Expr, buffer: &mut Vec<u8>, _: &PhysicalExprEncodeCtx<'_>) -> Result<()> {
        let key = KeySpec::of(expr).ok_or_else(|| Error::unsupported("executors lack this expression"))?;
        Ok(serde_json::to_writer(buffer, &key).map_err(Error::invalid)?)
    }

    fn try_decode_expr(&self, buffer: &[u8], inputs: &[Expr], _: &PhysicalExprDecodeCtx<'_>) -> Result<Expr> {
        Ok(serde_json::from_slice::<KeySpec>(buffer).map_err(Error::invalid)?.expr(only_child(inputs.to_vec())?))
    }

    fn try_encode(&self, plan: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        internal_err!("{} has no encoding", plan.name())
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        internal_err!("DataFusion's nodes hold no others")
    }
}
