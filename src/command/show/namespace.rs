//! DESCRIBE NAMESPACE, with Spark's rows.

use datafusion::arrow::array::RecordBatch;

use crate::bind::catalogs::Place;
use crate::catalog::LOCATION;
use crate::error::{Error, Result};
use crate::table::report::{rows, texts};

pub(super) async fn describe(place: &Place, is_extended: bool) -> Result<RecordBatch> {
    let catalog = place.catalog();
    if place.namespace.is_empty() {
        return Err(Error::invalid(format!("{} is a catalog, not a namespace", catalog.name())));
    }
    let mut properties = catalog.namespace_properties(&place.namespace).await?;
    properties.remove("exists");
    let mut facts = vec![("Catalog Name", catalog.name().to_owned()), ("Namespace Name", place.namespace.join("."))];
    for (label, key) in [("Comment", "comment"), ("Location", LOCATION), ("Owner", "owner")] {
        facts.extend(properties.remove(key).map(|value| (label, value)));
    }
    if is_extended {
        let pairs: Vec<_> = properties.iter().map(|(key, value)| format!("({key},{value})")).collect();
        facts.push(("Properties", if pairs.is_empty() { String::new() } else { format!("({})", pairs.join(", ")) }));
    }
    rows(vec![
        ("info_name", texts(facts.iter().map(|(label, _)| Some(label)))),
        ("info_value", texts(facts.iter().map(|(_, value)| Some(value)))),
    ])
}
