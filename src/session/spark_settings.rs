//! The settings that a job written for Spark makes. One that only tunes Spark is accepted, and one that would change an
//! answer is accepted only at the value that Nunatak behaves by.

use crate::error::{Error, Result};

/// The starts of the keys that change how fast Spark is, or where it runs, and never what it gives.
const TUNING: &str = "spark.app. spark.broadcast. spark.databricks.delta.autocompact. spark.databricks.delta.optimize \
    spark.databricks.io. spark.databricks.optimizer. spark.default.parallelism spark.driver. spark.dynamicallocation. \
    spark.eventlog. spark.executor. spark.io. spark.job. spark.kryo spark.locality. spark.log. spark.memory. spark.network. \
    spark.rdd. spark.rpc. spark.scheduler. spark.serializer spark.shuffle. spark.speculation spark.task. spark.ui. spark.yarn. \
    spark.sql.adaptive. spark.sql.autobroadcastjointhreshold spark.sql.broadcasttimeout spark.sql.cbo. spark.sql.codegen. \
    spark.sql.constraintpropagation. spark.sql.debug. spark.sql.exchange. spark.sql.execution. spark.sql.files.maxpartition \
    spark.sql.files.minpartition spark.sql.files.maxrecordsperfile spark.sql.files.opencost spark.sql.inmemorycolumnarstorage. \
    spark.sql.join. spark.sql.leafnodedefaultparallelism spark.sql.optimizer. spark.sql.parquet.compression. \
    spark.sql.parquet.enablevectorizedreader spark.sql.parquet.filterpushdown spark.sql.shuffle. spark.sql.sources.bucketing. \
    spark.sql.sources.v2.bucketing. spark.sql.statistics. spark.sql.subexpressionelimination. spark.sql.windowexec. \
    spark.sql.iceberg.vectorization. spark.sql.iceberg.planning. spark.sql.iceberg.advisory spark.sql.iceberg.locality. \
    spark.sql.iceberg.aggregate-push-down. spark.sql.iceberg.executor-cache. \
    spark.hadoop.mapreduce.fileoutputcommitter. spark.hadoop.hive.exec. hive.exec.parallel hive.exec.compress. hive.merge. \
    hive.auto.convert.join hive.vectorized. hive.exec.dynamic.partition hive.exec.max.dynamic.partitions mapred.reduce.tasks mapreduce.job.reduces";

/// Each with the values by which Nunatak behaves.
const FIXED: [(&str, &str); 22] = [
    ("spark.databricks.delta.retentiondurationcheck.enabled", "true"),
    ("spark.databricks.delta.schema.automerge.enabled", "false"),
    ("spark.sql.parquet.datetimerebasemodeinread", "corrected exception"),
    ("spark.sql.parquet.datetimerebasemodeinwrite", "corrected exception"),
    ("spark.sql.parquet.int96rebasemodeinread", "corrected exception"),
    ("spark.sql.parquet.int96rebasemodeinwrite", "corrected exception"),
    ("spark.sql.variable.substitute", "true"),
    ("spark.sql.ansi.doublequotedidentifiers", "false"),
    ("spark.sql.ansi.enforcereservedkeywords", "false"),
    ("spark.sql.casesensitive", "false"),
    ("spark.sql.crossjoin.enabled", "true"),
    ("spark.sql.decimaloperations.allowprecisionloss", "true"),
    ("spark.sql.files.ignorecorruptfiles", "false"),
    ("spark.sql.files.ignoremissingfiles", "false"),
    ("spark.sql.groupbyaliases", "true"),
    ("spark.sql.groupbyordinal", "true"),
    ("spark.sql.legacy.cteprecedencepolicy", "corrected"),
    ("spark.sql.legacy.timeparserpolicy", "corrected exception"),
    ("spark.sql.mapkeydeduppolicy", "exception"),
    ("spark.sql.orderbyordinal", "true"),
    ("spark.sql.storeassignmentpolicy", "ansi"),
    ("spark.sql.timestamptype", "timestamp_ltz"),
];

/// Whether a key in lower case names a variable of the job's own, and no setting.
pub(super) fn is_users_own(key: &str) -> bool {
    let systems = ["spark", "hive", "mapred", "mapreduce", "fs", "dfs", "parquet", "delta", "datafusion", "nunatak"];
    match key.split_once(':') {
        Some((space, name)) => space == "hivevar" || (space == "hiveconf" && is_users_own(name)),
        None if let Some(rest) = key.strip_prefix("spark.") => {
            let sparks = ["sql", "hadoop", "databricks", "wap", "delta", "iceberg", "connect", "jars", "master"];
            !sparks.contains(&rest.split('.').next().unwrap_or(rest))
        }
        None => key.split_once('.').is_none_or(|(first, _)| !systems.contains(&first)),
    }
}

/// `key` is in lower case. `None` if it is none of these.
pub(super) fn check(key: &str, value: Option<&str>) -> Option<Result<()>> {
    if TUNING.split_whitespace().any(|start| key.starts_with(start)) {
        return Some(Ok(()));
    }
    let (_, accepted) = FIXED.into_iter().find(|(known, _)| *known == key)?;
    Some(match value.filter(|value| !accepted.split(' ').any(|own| own.eq_ignore_ascii_case(value))) {
        Some(value) => Err(Error::unsupported(format!("{key} = {value} would change answers, and is not supported"))),
        None => Ok(()),
    })
}
