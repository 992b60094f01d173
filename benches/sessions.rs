//! Many sessions on one engine: what a new one costs, and whether 200 that work at once keep to one memory limit.
//!
//! `cargo bench --bench sessions` runs it. It fails if a statement does, or if an answer is wrong.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use nunatak::datafusion::arrow::array::AsArray;
use nunatak::datafusion::arrow::datatypes::Int64Type;
use nunatak::{Engine, Session};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const SESSIONS: i64 = 200;
const MEMORY_LIMIT: usize = 2 << 30;
const ORDERS: i64 = 2_000_000;
const CUSTOMERS: i64 = 50_000;

/// The number of rows that a statement gives, and the sum of its first column.
async fn run(session: &Session, sql: &str) -> Result<(i64, i64)> {
    let mut batches = session.prepare(sql).await?.execute().await.map_err(|error| format!("{sql}: {error}"))?;
    let (mut rows, mut sum) = (0, 0);
    while let Some(batch) = batches.try_next().await.map_err(|error| format!("{sql}: {error}"))? {
        rows += batch.num_rows() as i64;
        if let Some(numbers) = batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>()) {
            sum += numbers.iter().flatten().sum::<i64>();
        }
    }
    Ok((rows, sum))
}

/// One user's statements, each with the result that it must give. Users start at different places in the list.
fn statements(user: i64) -> Vec<(String, (i64, i64))> {
    let tenth = ORDERS / 10;
    let mut reads = vec![
        (format!("SELECT id FROM orders WHERE id = {user}"), (1, user)),
        ("SELECT count(*) FROM orders GROUP BY customer".to_owned(), (CUSTOMERS, ORDERS)),
        ("SELECT count(*) FROM orders JOIN customers c ON customer = c.id GROUP BY region".to_owned(), (25, ORDERS)),
        (format!("SELECT id, note FROM orders WHERE id < {tenth} ORDER BY note"), (tenth, tenth * (tenth - 1) / 2)),
        (format!("INSERT INTO visits VALUES ({user})"), (1, 1)),
    ];
    let format = ["iceberg", "delta"][user as usize % 2];
    let writes = [
        (format!("CREATE TABLE own{user} USING {format} AS FROM orders WHERE id < 50000"), (1, 50_000)),
        (format!("UPDATE own{user} SET note = 'seen' WHERE id % 100 = 0"), (1, 500)),
        (format!("MERGE INTO own{user} o USING customers c ON o.id = c.id * 10 WHEN MATCHED THEN DELETE"), (1, 5000)),
    ];
    let count = reads.len();
    reads.rotate_left(user as usize % count);
    let place = user as usize / count % count;
    reads.splice(place..place, writes);
    reads
}

async fn work(engine: Engine, user: i64) -> Result<()> {
    let session = engine.session()?;
    for (sql, expected) in statements(user) {
        let found = run(&session, &sql).await?;
        if found != expected {
            return Err(format!("{sql} gave {found:?} instead of {expected:?}").into());
        }
    }
    Ok(())
}

/// The most that the pool had given out, and the most resident memory, until `is_done`.
fn peaks(engine: &Engine, is_done: &AtomicBool) -> Result<(usize, u64)> {
    let (mut system, process) = (System::new(), sysinfo::get_current_pid()?);
    let (mut pool, mut resident) = (0, 0);
    while !is_done.load(Ordering::Relaxed) {
        let memory = ProcessRefreshKind::nothing().with_memory().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
        resident = resident.max(system.process(process).ok_or("this process is not listed")?.memory());
        pool = pool.max(engine.memory_used());
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok((pool, resident))
}

fn median_time_of_a_new_session(engine: &Engine) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..1001 {
        let start = Instant::now();
        let session = engine.session()?;
        times.push(start.elapsed());
        drop(session);
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let warehouse = tempfile::tempdir()?;
    let engine = Engine::builder(&warehouse).with_memory_limit(MEMORY_LIMIT).open()?;
    let loader = engine.session()?;
    let orders = format!("value AS id, value % {CUSTOMERS} AS customer, md5(CAST(value AS STRING)) AS note");
    run(&loader, &format!("CREATE TABLE orders AS SELECT {orders} FROM range({ORDERS})")).await?;
    let customers = format!("SELECT value AS id, value % 25 AS region FROM range({CUSTOMERS})");
    run(&loader, &format!("CREATE TABLE customers USING delta AS {customers}")).await?;
    run(&loader, "CREATE TABLE visits (visitor BIGINT)").await?;
    println!("A new session: {:.3} ms", median_time_of_a_new_session(&engine)?.as_secs_f64() * 1e3);

    let is_done = Arc::new(AtomicBool::new(false));
    let watcher = std::thread::spawn({
        let (engine, is_done) = (engine.clone(), Arc::clone(&is_done));
        move || peaks(&engine, &is_done)
    });
    let start = Instant::now();
    let outcomes = futures::future::join_all((0..SESSIONS).map(|user| work(engine.clone(), user))).await;
    let seconds = start.elapsed().as_secs_f64();
    is_done.store(true, Ordering::Relaxed);
    let (pool, resident) = watcher.join().map_err(|_| "the watcher failed")??;

    let megabytes = |bytes: u64| bytes >> 20;
    println!("{SESSIONS} sessions of {} statements each: {seconds:.1} s", statements(0).len());
    println!("The limit: {} MiB", megabytes(MEMORY_LIMIT as u64));
    println!("The most that the pool gave out: {} MiB", megabytes(pool as u64));
    println!("The most resident memory: {} MiB", megabytes(resident));
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    for failure in &failures {
        eprintln!("{failure}");
    }
    if !failures.is_empty() {
        return Err(format!("{} sessions failed", failures.len()).into());
    }
    match run(&loader, "SELECT visitor FROM visits").await? {
        (SESSIONS, _) => Ok(()),
        (found, _) => Err(format!("{found} of {SESSIONS} inserts landed").into()),
    }
}
