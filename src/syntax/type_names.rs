//! The types that names stand for, in columns and in casts.

use crate::error::Error;
use crate::table::Primitive;
use crate::table::geo::{self, GeoType};

/// Whether a timestamp with this many fractional digits needs nanoseconds.
pub(crate) fn is_nanos(digits: Option<u64>) -> bool {
    digits.is_some_and(|digits| digits > 6)
}

/// The column type with this upper-case name, in Spark's, Trino's or DuckDB's spelling.
pub(crate) fn named_type(name: &str) -> Option<Primitive> {
    Some(match name {
        "BOOLEAN" | "BOOL" => Primitive::Boolean,
        "INT" | "INTEGER" | "SMALLINT" | "TINYINT" | "SHORT" | "BYTE" | "INT2" | "INT4" => Primitive::Int,
        "BIGINT" | "LONG" | "INT8" => Primitive::Long,
        "FLOAT" | "REAL" | "FLOAT4" => Primitive::Float,
        "DOUBLE" | "DOUBLE PRECISION" | "FLOAT8" => Primitive::Double,
        "DECIMAL" | "NUMERIC" | "DEC" => Primitive::Decimal { precision: 38, scale: 10 },
        "DATE" => Primitive::Date,
        "TIME" => Primitive::Time,
        "TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME" => Primitive::Timestamp { nanos: false, zoned: false },
        "TIMESTAMPTZ" | "TIMESTAMP_LTZ" => Primitive::Timestamp { nanos: false, zoned: true },
        "TIMESTAMP_NS" => Primitive::Timestamp { nanos: true, zoned: false },
        "TIMESTAMPTZ_NS" => Primitive::Timestamp { nanos: true, zoned: true },
        "STRING" | "VARCHAR" | "TEXT" | "CHAR" | "CHARACTER" | "CHARACTER VARYING" => Primitive::String,
        "UUID" => Primitive::Uuid,
        "BINARY" | "VARBINARY" | "BLOB" | "BYTEA" => Primitive::Binary,
        "UNKNOWN" => Primitive::Unknown,
        "VARIANT" => Primitive::Variant,
        _ => return None,
    })
}

/// A CRS may be given by its SRID, as in Spark.
pub(crate) fn geo_type(kind: &str, arguments: &[String]) -> crate::error::Result<GeoType> {
    let named = |argument: &String| match argument.parse::<u32>() {
        Ok(4326) => "OGC:CRS84".to_owned(),
        Ok(0) => "SRID:0".to_owned(),
        Ok(srid) => format!("EPSG:{srid}"),
        Err(_) => argument.clone(),
    };
    GeoType::new(kind, &arguments.iter().map(named).collect::<Vec<_>>()).ok_or_else(|| {
        let algorithms = geo::ALGORITHMS.join(", ");
        Error::invalid(format!("a geometry takes a CRS, such as 'EPSG:3857', and a geography then one of {algorithms}"))
    })
}
