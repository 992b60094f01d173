//! Types in the JSON that Spark's `DataType.json()` gives.

use serde_json::Value;

use crate::error::{Error, Result, excerpt};

/// A name as it can stand in the text of a type.
pub(crate) fn backquoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The type as SQL spells it.
pub(crate) fn type_text(json: &str) -> Result<String> {
    text_of(&serde_json::from_str(json).map_err(|error| Error::invalid(format!("a type is no valid JSON: {error}")))?)
}

fn text_of(ty: &Value) -> Result<String> {
    let inner = |key: &str| text_of(&ty[key]);
    Ok(match (ty.as_str(), ty["type"].as_str(), ty["fields"].as_array()) {
        (Some(name), ..) => name.to_owned(),
        (_, Some("array"), _) => format!("array<{}>", inner("elementType")?),
        (_, Some("map"), _) => format!("map<{},{}>", inner("keyType")?, inner("valueType")?),
        (_, Some("struct"), Some(fields)) => {
            let field = |own: &Value| match own["metadata"].get("__COLLATIONS") {
                Some(_) => Err(Error::unsupported("collations are not supported")),
                None => {
                    Ok(format!("{}:{}", backquoted(own["name"].as_str().unwrap_or_default()), text_of(&own["type"])?))
                }
            };
            format!("struct<{}>", fields.iter().map(field).collect::<Result<Vec<_>>>()?.join(","))
        }
        (_, Some("udt"), _) => return Err(Error::unsupported("user-defined types are not supported")),
        _ => return Err(Error::invalid(format!("{} is no type", excerpt(&ty.to_string())))),
    })
}
