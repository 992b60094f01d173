//! Tables in a store that the application has registered, and the user's configuration files.

use std::sync::Arc;

use futures::TryStreamExt;
use nunatak::ErrorKind;
use nunatak::datafusion::execution::object_store::ObjectStoreUrl;
use nunatak::datafusion::object_store::ObjectStore;
use nunatak::datafusion::object_store::memory::InMemory;

use crate::shell::finish;
use crate::support::{Lake, assert_error};

fn lake_with_store() -> (Lake, Arc<InMemory>) {
    let (lake, store) = (Lake::new(), Arc::new(InMemory::new()));
    lake.session.context().register_object_store(ObjectStoreUrl::parse("memory://b").unwrap().as_ref(), store.clone());
    (lake, store)
}

#[tokio::test]
async fn an_applications_store_holds_tables() {
    let (lake, store) = lake_with_store();
    lake.run("ATTACH 'memory://b/w' AS h (TYPE hadoop); CREATE NAMESPACE h.db; SET storage.part-size-bytes = 1").await;
    lake.run("SET datafusion.execution.target_partitions = 1").await;
    let groups = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '1000000')";
    let rows = "SELECT value AS id, sha512(CAST(value AS STRING)) AS noise FROM range(100000)";
    lake.run(&format!("CREATE TABLE h.db.t {groups} AS {rows}; RESET datafusion.execution.target_partitions")).await;
    lake.run("DELETE FROM h.db.t WHERE id % 10 = 3; UPDATE h.db.t SET id = -id WHERE id > 99997").await;
    assert_eq!(lake.one("SELECT count(DISTINCT noise), min(id) FROM h.db.t").await, "90000 -99999");
    assert_eq!(lake.run("SELECT id FROM h.db.t ORDER BY id DESC LIMIT 2").await, ["99997", "99996"]);

    let point = "SELECT noise FROM h.db.t WHERE id = 5000";
    let (bytes, all) =
        (lake.metric(point, "storage_bytes").await.0, lake.metric("FROM h.db.t", "storage_bytes").await.0);
    assert!(bytes > 0 && bytes * 4 < all, "{bytes} of {all}");

    lake.run("OPTIMIZE h.db.t; VACUUM h.db.t RETAIN 0 HOURS").await;
    assert_eq!(lake.one("SELECT count(noise) FROM h.db.t").await, "90000");
    lake.run("DROP NAMESPACE h.db CASCADE").await;
    lake.session.engine().finish_cleanups().await;
    assert_eq!(store.list(None).try_collect::<Vec<_>>().await.unwrap(), []);
    assert_error(&lake.error("FROM iceberg_scan('memory://b/a//t')").await, ErrorKind::Unsupported, "a key with //");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_disk_cache_serves_later_engines_that_can_read_the_file_and_stays_within_its_size() {
    let (lake, store) = lake_with_store();
    let attach = "ATTACH 'memory://b/w' AS h (TYPE hadoop)";
    lake.run(&format!("{attach}; CREATE NAMESPACE h.db; SET datafusion.execution.target_partitions = 1")).await;
    for (table, rows) in [("t", 100_000), ("large", 300_000)] {
        let rows = format!("SELECT sha512(CAST(value AS STRING)) AS noise FROM range({rows})");
        lake.run(&format!("CREATE TABLE h.db.{table} AS {rows}")).await;
    }
    let folder = lake.folder.join("cache");
    let engine_with = async |store: &Arc<InMemory>| {
        let mut other = Lake::new();
        let engine = nunatak::Engine::builder(&other.folder).with_disk_cache(&folder, 16 << 20);
        other.session = engine.open_session().unwrap();
        let url = ObjectStoreUrl::parse("memory://b").unwrap();
        other.session.context().register_object_store(url.as_ref(), store.clone());
        other.run(attach).await;
        other
    };
    let query = "SELECT count(DISTINCT noise), md5(max(noise)) FROM h.db.t";
    let downloaded = async || engine_with(&store).await.metric(query, "storage_bytes").await.0;
    let (first, again) = (downloaded().await, downloaded().await);
    assert!(first > 6_000_000 && again < 1_000_000, "{first} and then {again}");

    let blocks = crate::support::files_below(&folder);
    for (block, length) in blocks.iter().zip([0, 1000, (1 << 20) + 4]) {
        std::fs::write(block, vec![7; length]).unwrap();
    }
    assert_eq!(engine_with(&store).await.one(query).await, lake.one(query).await);
    assert_eq!(downloaded().await, again);

    // One who has the metadata, but not the data files, gets nothing from the cache.
    let partial = Arc::new(store.fork());
    for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
        if object.location.extension() == Some("parquet") {
            object_store::ObjectStoreExt::delete(&*partial, &object.location).await.unwrap();
        }
    }
    assert!(engine_with(&partial).await.error(query).await.to_string().contains("cannot read"));

    std::fs::write(folder.join("notes.txt"), "mine").unwrap();
    assert_eq!(engine_with(&store).await.one("SELECT count(DISTINCT noise) FROM h.db.large").await, "300000");
    let used: u64 = crate::support::files_below(&folder).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((12 << 20..=16 << 20).contains(&used) && folder.join("notes.txt").exists(), "{used}");
}

#[test]
fn configured_catalogs_are_attached_on_first_use() {
    let folder = tempfile::tempdir().unwrap();
    let run = |config: &str, sql: &str| {
        std::fs::create_dir_all(folder.path().join("nunatak")).unwrap();
        std::fs::write(folder.path().join("nunatak/config.toml"), config).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_nunatak"));
        command.current_dir(&folder).args(["--format", "csv", "-c", sql]).env_clear();
        command.envs(["XDG_CONFIG_HOME", "HOME", "PLACE"].map(|name| (name, folder.path())));
        finish(command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap())
    };
    let config = "\u{FEFF}[catalog.prod]\r\nuri = 'sqlite:///${PLACE}/prod.db'\r\nwarehouse = '${PLACE}/prod'\r\n\
                  table-default.team = 'me'\r\n[catalog.broken]\r\nuri = 'http://127.0.0.1'\r\ntoken = '${UNSET}'\r\n";
    assert_eq!(run(config, "SHOW CATALOGS").1, "catalog\nbroken\nmain\nprod\n");
    assert_eq!(run(config, "SELECT 1 AS broken").1, "broken\n1\n");
    assert_eq!(run(config, "CREATE NAMESPACE prod.db; CREATE TABLE PROD.db.t (n INT)").2, "");
    assert_eq!(run(config, "SHOW TBLPROPERTIES prod.db.t ('team')").1, "key,value\nteam,me\n");
    assert_eq!(run(config, "ATTACH 'prod' AS other; USE other.db; FROM t").1, "n\n");
    assert!(run(config, "USE broken").2.contains("token needs the environment variable UNSET"));

    // A namespace that was there first keeps its name.
    assert_eq!(run("", "CREATE NAMESPACE broken; CREATE TABLE broken.t (own INT)").2, "");
    assert_eq!(run(config, "FROM broken.t").1, "own\n");

    let (code, _, error) = run("[storage]\ns3.secret-access-key = hunter2", "SELECT 1");
    assert!(code == 1 && error.contains("not valid TOML, at line 2") && !error.contains("hunter2"), "{error}");
    assert!(run("[catalogs.x]", "SELECT 1").2.contains("its sections are [catalog.NAME] and [storage]"));
    for mistake in ["s3.secret-acess-key =", "s3.secret-access-key:", "s3_secret_access_key ="] {
        let (code, _, error) = run("", &format!("SET {mistake} 'hunter2'"));
        assert!(code == 1 && !error.contains("hunter2"), "{error}");
    }
}
