//! SET and RESET.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::logical_expr::{LogicalPlan, ResetVariable, SetVariable, Statement};
use datafusion::prelude::SessionContext;

use super::spark_settings;
use crate::error::{Error, Result};
use crate::syntax::dialect::{DIALECT_SETTING, Dialect, Language};
use crate::table::{SNAPSHOT_PROPERTY_SETTING, UTC, check_snapshot_property};
use crate::upstream::recursion::{DEPTH_SETTING, MaxDepth};

const TIME_ZONE: &str = "datafusion.execution.time_zone";
const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";
const ANSI_MODE: &str = "spark.sql.ansi.enabled";
const WAP_BRANCH: &str = "spark.wap.branch";

pub(super) fn change_language(context: &SessionContext, change: impl FnOnce(&mut Language)) {
    Language::change(context.state_ref().write().config_mut().options_mut(), change);
}

pub(super) enum Applied {
    WapBranch(Option<String>),
    SnapshotProperty(String, Option<String>),
    ToDataFusion,
    DynamicOverwrite(bool),
    /// The text that `${name}` stands for.
    Variable(String, Option<String>),
}

/// A `value` of `None` restores the default. An unknown key is an error, because ignoring one
/// such as a misspelt `spark.wap.id` would publish rows that were meant to be held back.
pub(super) async fn set(context: &SessionContext, key: &str, value: Option<String>) -> Result<Applied> {
    if let Some((_, name)) = key
        .split_at_checked(SNAPSHOT_PROPERTY_SETTING.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(SNAPSHOT_PROPERTY_SETTING))
    {
        return check_snapshot_property(name).map(|()| Applied::SnapshotProperty(name.to_owned(), value));
    }
    let is_spark = Language::of(context.state_ref().read().config_options()).is_spark();
    let statement = match (key.to_ascii_lowercase().as_str(), value) {
        (key, mode) if key.eq_ignore_ascii_case(OVERWRITE_MODE) => {
            return match mode.map(|mode| mode.to_ascii_lowercase()).as_deref() {
                None | Some("static") => Ok(Applied::DynamicOverwrite(false)),
                Some("dynamic") => Ok(Applied::DynamicOverwrite(true)),
                Some(other) => Err(Error::invalid(format!("{OVERWRITE_MODE} is static or dynamic, not {other}"))),
            };
        }
        (WAP_BRANCH, Some(branch)) if branch.is_empty() => {
            return Err(Error::invalid(format!("a branch needs a name; RESET {WAP_BRANCH} goes back to main")));
        }
        ("spark.wap.id", Some(id)) if id.is_empty() => {
            return Err(Error::invalid("spark.wap.id cannot be empty; RESET it to publish each write at once"));
        }
        ("spark.wap.id", id) => return Ok(Applied::SnapshotProperty(crate::table::WAP_ID.to_owned(), id)),
        (DEPTH_SETTING, depth) => {
            let invalid = |_| Error::invalid(format!("{DEPTH_SETTING} takes a whole number"));
            let depth = depth.map_or(Ok(MaxDepth::default()), |depth| depth.parse().map(MaxDepth)).map_err(invalid)?;
            context.state_ref().write().config_mut().set_extension(Arc::new(depth));
            return Ok(Applied::ToDataFusion);
        }
        (DIALECT_SETTING, name) => {
            let dialect = name.map_or(Ok(Dialect::default()), |name| name.parse())?;
            change_language(context, |language| language.dialect = dialect);
            return Ok(Applied::ToDataFusion);
        }
        (ANSI_MODE, value) if is_spark => {
            let invalid = |_| Error::invalid(format!("{ANSI_MODE} is true or false"));
            let is_ansi = value.map_or(Ok(true), |value| value.to_lowercase().parse()).map_err(invalid)?;
            change_language(context, |language| language.is_legacy = !is_ansi);
            return Ok(Applied::ToDataFusion);
        }
        (WAP_BRANCH, branch) => return Ok(Applied::WapBranch(branch)),
        ("timezone" | "spark.sql.session.timezone" | TIME_ZONE, zone) => {
            let zone = zone.filter(|zone| !zone.eq_ignore_ascii_case("utc")).unwrap_or_else(|| UTC.to_owned());
            zone.parse::<Tz>().map_err(|_| {
                Error::invalid(format!(
                    "unknown time zone '{zone}'; use a name such as Europe/Paris or an offset such as +05:30"
                ))
            })?;
            Statement::SetVariable(SetVariable { variable: TIME_ZONE.to_owned(), value: zone })
        }
        (lower, value) if is_spark && let Some(checked) = spark_settings::check(lower, value.as_deref()) => {
            return checked.map(|()| Applied::ToDataFusion);
        }
        (lower, value) if is_spark && spark_settings::is_users_own(lower) => {
            return Ok(Applied::Variable(key.rsplit(':').next().unwrap_or(key).to_owned(), value));
        }
        (key, _) if !key.contains('.') || key.starts_with("spark.") || key.starts_with("hive.") => {
            return Err(Error::invalid(format!("unknown setting {key}"))
                .suggesting(key, ["timezone", "spark.sql.session.timeZone", OVERWRITE_MODE, WAP_BRANCH]));
        }
        (key @ "datafusion.sql_parser.parse_float_as_decimal", None) => {
            Statement::SetVariable(SetVariable { variable: key.to_owned(), value: "true".to_owned() })
        }
        (key, Some(value)) => Statement::SetVariable(SetVariable { variable: key.to_owned(), value }),
        (key, None) => Statement::ResetVariable(ResetVariable { variable: key.to_owned() }),
    };
    context
        .execute_logical_plan(LogicalPlan::Statement(statement))
        .await
        .map_err(|error| Error::from(error).context(format!("cannot set {key}")))?;
    Ok(Applied::ToDataFusion)
}
