//! Functions that make geometries and geographies, and test them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use geo::{Geometry, Intersects, Point, Rect};
use geo_traits::to_geo::ToGeoGeometry;
use geo_traits::{CoordTrait, GeometryCollectionTrait, GeometryTrait, GeometryType, MultiPointTrait, PointTrait};

use super::{Function, Last, texts};
use crate::error::{Error, Result};
use crate::scan::INTERSECTS;
use crate::table::arrays::{checked_cast, wrong_shape};
use crate::table::geo::{GeoType, read, to_wkb, to_wkt, type_of, unwrap};

pub(super) fn functions() -> Vec<Function> {
    let mut functions = vec![
        Function::new("st_astext", &[1], |arguments| to_wkt(&any_geo(&arguments[0])?)),
        Function::new("st_point", &[2], |arguments| shapes(arguments, |xy| Point::new(xy[0], xy[1]).into())),
        Function::new("st_makeenvelope", &[4], |arguments| {
            shapes(arguments, |corners| {
                Rect::new((corners[0], corners[1]), (corners[2], corners[3])).to_polygon().into()
            })
        }),
        Function::new("st_x", &[1], |arguments| coordinates(&arguments[0], 0)),
        Function::new("st_y", &[1], |arguments| coordinates(&arguments[0], 1)),
        Function::new(INTERSECTS, &[2], |arguments| intersects(&arguments[0], &arguments[1])),
    ];
    for name in ["st_asbinary", "st_aswkb"] {
        let wkb = |arguments: &[ArrayRef]| checked_cast(&unwrap(&any_geo(&arguments[0])?)?, &DataType::Binary);
        functions.push(Function::new(name, &[1], wkb));
    }
    for (prefix, ty) in [("st_geom", GeoType::default()), ("st_geog", GeoType::geography())] {
        let of_text = ty.clone();
        functions.push(Function::new(format!("{prefix}fromtext"), &[1], move |arguments| {
            of_text.convert(&(Arc::new(texts(&arguments[0])?) as _))
        }));
        functions.push(Function::new(format!("{prefix}fromwkb"), &[1], move |arguments| {
            match arguments[0].data_type() {
                bytes if bytes.is_binary() || bytes.is_null() => ty.convert(&arguments[0]),
                _ => Err(wrong_shape(&arguments[0], "binary")),
            }
        }));
    }
    functions
}

/// WKT and WKB are taken for geometries.
fn any_geo(array: &ArrayRef) -> Result<ArrayRef> {
    type_of(array.data_type()).unwrap_or_default().convert(array)
}

fn shapes(arguments: &[ArrayRef], shape: fn(&[f64]) -> Geometry) -> Result<ArrayRef> {
    let doubles = |array: &ArrayRef| match array.data_type() {
        ty if ty.is_numeric() || ty.is_null() => {
            Ok(checked_cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
        }
        _ => Err(wrong_shape(array, "number")),
    };
    let columns: Vec<_> = arguments.iter().map(doubles).collect::<Result<_>>()?;
    let wkb = |row| {
        let numbers: Option<Vec<_>> =
            columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect();
        numbers.map(|numbers| to_wkb(&shape(&numbers))).transpose()
    };
    GeoType::default().wrap(&(0..arguments[0].len()).map(wkb).collect::<Result<BinaryViewArray>>()?)
}

fn coordinates(points: &ArrayRef, axis: usize) -> Result<ArrayRef> {
    let coordinate = |wkb: Option<&[u8]>| match wkb.map(read).transpose()?.as_ref().map(|geometry| geometry.as_type()) {
        Some(GeometryType::Point(point)) => Ok(point.coord().and_then(|coord| coord.nth(axis))),
        Some(_) => Err(Error::invalid("it takes only points")),
        None => Ok(None),
    };
    Ok(Arc::new(unwrap(&any_geo(points)?)?.iter().map(coordinate).collect::<Result<Float64Array>>()?))
}

fn intersects(a: &ArrayRef, b: &ArrayRef) -> Result<ArrayRef> {
    let [a_type, b_type] = [a, b].map(|side| type_of(side.data_type()).unwrap_or_default());
    if a_type.algorithm.is_some() || b_type.algorithm.is_some() {
        return Err(Error::unsupported(
            "a geography's curved edges are not supported; cast it to GEOMETRY for straight ones",
        ));
    }
    if a_type.crs.is_some() && b_type.crs.is_some() && a_type != b_type {
        return Err(Error::invalid(format!("{a_type} and {b_type} have different coordinates")));
    }
    let (a, b) = (unwrap(&any_geo(a)?)?, unwrap(&any_geo(b)?)?);
    let (mut last_a, mut last_b) = (Last(None), Last(None));
    let mut results = Vec::with_capacity(a.len());
    for pair in a.iter().zip(&b) {
        results.push(match pair {
            (Some(a), Some(b)) => {
                let (a, b) = (last_a.get(a, parts)?, last_b.get(b, parts)?);
                Some(a.iter().any(|a| b.iter().any(|b| a.intersects(b))))
            }
            _ => None,
        });
    }
    Ok(Arc::new(BooleanArray::from(results)))
}

/// Leaves out empty points, which `geo` cannot hold.
fn parts(wkb: &[u8]) -> Result<Vec<Geometry>> {
    fn add(geometry: &wkb::reader::Wkb, parts: &mut Vec<Geometry>) {
        match geometry.as_type() {
            GeometryType::GeometryCollection(all) => all.geometries().for_each(|part| add(part, parts)),
            GeometryType::MultiPoint(all) => {
                parts.extend(all.points().filter_map(|point| Some(Geometry::from(Point::from(point.coord()?.x_y())))));
            }
            _ => parts.extend(geometry.try_to_geometry()),
        }
    }
    let mut parts = Vec::new();
    add(&read(wkb)?, &mut parts);
    let is_finite =
        parts.iter().flat_map(geo::CoordsIter::coords_iter).all(|coord| coord.x.is_finite() && coord.y.is_finite());
    match is_finite {
        true => Ok(parts),
        false => Err(Error::invalid("a coordinate is not a finite number")),
    }
}
