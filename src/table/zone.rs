//! Clock times and the instants that they mean in a time zone.

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::config::ConfigOptions;

/// The session's.
pub(crate) fn time_zone(options: &ConfigOptions) -> &str {
    options.execution.time_zone.as_deref().unwrap_or(super::UTC)
}

/// The seconds by which the clocks of `zone` are ahead of UTC when they show `clock`.
///
/// As in Spark, a time that clocks repeat means the earlier instant, and one that they skip is read with the offset
/// from before the gap: in Berlin, 02:30 on the day when summer time begins is 03:30.
pub(crate) fn offset_at_clock(zone: &Tz, clock: &NaiveDateTime) -> i32 {
    let offset = zone.offset_from_local_datetime(clock).earliest().unwrap_or_else(|| {
        zone.offset_from_utc_datetime(&clock.checked_sub_signed(TimeDelta::days(1)).unwrap_or(*clock))
    });
    offset.fix().local_minus_utc()
}

/// The seconds by which the clocks of `zone` are ahead of UTC at an instant.
pub(crate) fn offset_at_instant(zone: &Tz, instant: &NaiveDateTime) -> i32 {
    zone.offset_from_utc_datetime(instant).fix().local_minus_utc()
}

/// The date and time of a count of units since 1970, of which a second has `per_second`, to the whole second.
pub(crate) fn whole_second(count: i64, per_second: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp(count.div_euclid(per_second), 0).map(|time| time.naive_utc())
}
