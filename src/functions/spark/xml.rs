//! XML in strings, and XPath 1.0.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringViewBuilder};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use sxd_document::dom::Element;
use sxd_document::{Package, parser};
use sxd_xpath::nodeset::Node;
use sxd_xpath::{Value, evaluate_xpath};

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Bool, Double, Int, Long, Str, each_row, rows};
use super::lists::{Lists, build, struct_from};
use super::records::{Leaves, Options, Shape, malformed, schema_in};
use super::types::{STRING, element_of, fields_of, list_of};
use crate::error::{Error, Result};
use crate::table::arrays::{holds, is_variant_or_geo};

const MAX_DEPTH: usize = 128;
const TEXT_FIELD: &str = "_VALUE";

pub(super) const FUNCTIONS: &[Entry] = &[
    ("xpath_boolean(xml, xpath)", |call| {
        rows!(call, |xml: Str, path: Str| -> Bool { evaluated(xml, path, |found| found.boolean())? })
    }),
    ("xpath_string(xml, xpath)", |call| {
        rows!(call, |xml: Str, path: Str| -> Str { evaluated(xml, path, |found| found.string())? })
    }),
    ("xpath_double|xpath_number(xml, xpath)", |call| {
        rows!(call, |xml: Str, path: Str| -> Double { evaluated(xml, path, |found| found.number())? })
    }),
    ("xpath_float(xml, xpath)", |call| {
        call.context.cast(call.context.apply("xpath_double", call.args.clone())?, &DataType::Float32)
    }),
    ("xpath_long(xml, xpath)", |call| {
        rows!(call, |xml: Str, path: Str| -> Long { evaluated(xml, path, |found| found.number() as i64)? })
    }),
    ("xpath_int(xml, xpath)", |call| {
        rows!(call, |xml: Str, path: Str| -> Int { evaluated(xml, path, |found| found.number() as i32)? })
    }),
    ("xpath_short(xml, xpath)", |call| {
        call.context.cast(call.context.apply("xpath_int", call.args.clone())?, &DataType::Int16)
    }),
    ("xpath(xml, xpath)", |call| {
        Ok(call.kernel(call.all_to(&STRING)?, list_of(STRING), |args| {
            let (texts, mut lists) = (args.columns::<Str>(0)?, ListBuilder::new(StringViewBuilder::new()));
            let values = |found: Value| match found {
                Value::Nodeset(nodes) => Some(
                    nodes
                        .document_order()
                        .iter()
                        .map(|node| (!matches!(node, Node::Element(_) | Node::Root(_))).then(|| node.string_value()))
                        .collect::<Vec<_>>(),
                ),
                _ => None,
            };
            for row in 0..args.rows {
                let found = texts[0]
                    .get(row)
                    .zip(texts[1].get(row))
                    .map_or(Ok(None), |(xml, path)| evaluated(xml, path, values))?;
                lists.append_option(
                    found
                        .map(|own| own.ok_or_else(|| Error::invalid("the path of xpath must give nodes")))
                        .transpose()?,
                );
            }
            Ok(std::sync::Arc::new(lists.finish()))
        }))
    }),
    ("from_xml(xmlStr, schema[, options])", from_xml),
    ("schema_of_xml(xml[, options])", |mut call| {
        let (package, mut options) = (parse(&call.constant_text(0)?)?, Options::of(&mut call, 1)?);
        let (has_attributes, leaves) = (!options.flag("excludeattribute", false)?, options.finish(call.context)?);
        Ok(root_of(&package).map_or(Shape::Null, |root| shape_of(root, has_attributes, &leaves)).as_text())
    }),
    ("to_xml(expr[, options])", |mut call| {
        let (ty, leaves) = (call.context.canonical(call.ty(0)), Options::of(&mut call, 1)?.finish(call.context)?);
        check_type(&call, &ty)?;
        Ok(call.kernel(vec![call.context.cast(call.arg(0), &ty)?], STRING, move |args| {
            let texts = written(&args.array(0)?, "ROW", 0, &leaves)?;
            each_row::<Str, _>(args.rows, &STRING, |row| Ok(texts[row].as_deref()))
        }))
    }),
];

/// The parser never reads a file or a URL for an entity. Walking a document takes a step of the stack for each level.
fn parse(xml: &str) -> Result<Package> {
    let package = parser::parse(xml).map_err(|_| Error::invalid("the text is not XML"))?;
    let mut level: Vec<_> = root_of(&package).into_iter().collect();
    for _ in 0..MAX_DEPTH {
        level.iter().copied().for_each(join_texts);
        level = level.into_iter().flat_map(children).collect();
    }
    let is_shallow = level.is_empty();
    if is_shallow {
        Ok(package)
    } else {
        Err(Error::invalid(format!("XML cannot be nested more than {MAX_DEPTH} deep")))
    }
}

/// The parser starts a new text at each entity, such as `&amp;`.
fn join_texts(element: Element) {
    let all = element.children();
    if !all.windows(2).any(|pair| pair.iter().all(|own| own.text().is_some())) {
        return;
    }
    element.clear_children();
    for run in all.chunk_by(|one, next| one.text().and(next.text()).is_some()) {
        if let Some(first) = run[0].text() {
            first.set_text(&run.iter().filter_map(|own| Some(own.text()?.text())).collect::<String>());
        }
        element.append_child(run[0]);
    }
}

fn root_of(package: &Package) -> Option<Element<'_>> {
    package.as_document().root().children().into_iter().find_map(|child| child.element())
}

fn children(element: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    element.children().into_iter().filter_map(|child| child.element())
}

fn text_of(element: Element) -> String {
    element.children().into_iter().filter_map(|child| Some(child.text()?.text())).collect::<String>().trim().to_owned()
}

fn evaluated<T>(xml: &str, path: &str, read: impl FnOnce(Value) -> T) -> Result<Option<T>> {
    if xml.is_empty() || path.is_empty() {
        return Ok(None);
    }
    // The crate panics on a prefix that has no namespace.
    if path.len() > 4096 || path.replace("::", "").split(['"', '\'']).step_by(2).any(|unquoted| unquoted.contains(':'))
    {
        return Err(Error::unsupported(
            "a path of XPath can have no prefix of a namespace, and at most 4,096 characters",
        ));
    }
    // Spark's parser knows no namespaces, and the crate's would hide the elements that are in one.
    let package = parse(&xml.replace(" xmlns=", " default-xmlns="))?;
    let found = evaluate_xpath(&package.as_document(), path).map(read);
    found.map(Some).map_err(|_| Error::invalid(format!("'{path}' is not a path of XPath")))
}

fn check_type(call: &Call, ty: &DataType) -> Result<()> {
    let is_odd = |part: &DataType| {
        is_variant_or_geo(part)
            || part.is_binary()
            || matches!(part, DataType::Map(..))
            || element_of(part).and_then(element_of).is_some()
    };
    match fields_of(ty).is_none() || holds(ty, &is_odd) {
        true => Err(Error::unsupported(format!(
            "{} takes a struct with no maps, variants, binaries or arrays of arrays",
            call.name
        ))),
        false => Ok(()),
    }
}

#[derive(Clone)]
enum Found<'d> {
    Element(Element<'d>),
    Text(String),
}

fn named<'d>(element: Element<'d>, name: &str) -> Vec<Found<'d>> {
    match name.strip_prefix('_').and_then(|attribute| element.attribute_value(attribute)) {
        Some(value) => vec![Found::Text(value.to_owned())],
        None if name == TEXT_FIELD => {
            Some(text_of(element)).filter(|text| !text.is_empty()).map(Found::Text).into_iter().collect()
        }
        None => children(element).filter(|child| child.name().local_part() == name).map(Found::Element).collect(),
    }
}

/// For each row, all that has the field's name. Only an array takes more than the last.
fn read(found: &[Option<Vec<Found>>], ty: &DataType, leaves: &Leaves) -> Result<ArrayRef> {
    if let Some(element) = element_of(ty) {
        let each: Vec<_> = found.iter().flatten().flatten().map(|own| Some(vec![own.clone()])).collect();
        let (values, mut places) = (read(&each, element, leaves)?, 0..);
        // An element that does not fit is left out.
        let is_blank =
            |place: usize| matches!(each[place].as_deref(), Some([Found::Element(own)]) if own.children().is_empty());
        let fits = |place: &usize| values.is_valid(*place) || is_blank(*place);
        return build(&[&values], found.len(), |row| {
            let own = found[row].as_ref().filter(|own| !own.is_empty());
            Ok(own.map(|own| places.by_ref().take(own.len()).filter(fits).map(|place| Some((0, place))).collect()))
        });
    }
    let last = || found.iter().map(|own| own.as_ref()?.last());
    let Some(fields) = fields_of(ty) else {
        let has_elements = |own: &Found| matches!(own, Found::Element(element) if children(*element).next().is_some());
        if ty.is_string() && last().flatten().any(has_elements) {
            return Err(Error::unsupported("from_xml cannot read an element that has elements as a string"));
        }
        let text = |own: &Found| match own {
            Found::Element(element) => text_of(*element),
            Found::Text(text) => text.clone(),
        };
        return leaves
            .read(last().map(|own| own.map(text).filter(|text| ty.is_string() || !text.is_empty())).collect(), ty);
    };
    let inside = |name: &str| {
        last()
            .map(|own| Some(if let Found::Element(element) = own? { named(*element, name) } else { Vec::new() }))
            .collect::<Vec<_>>()
    };
    let columns =
        fields.iter().map(|field| read(&inside(field.name()), field.data_type(), leaves)).collect::<Result<_>>()?;
    let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    struct_from(&names, columns, Some(last().map(|own| own.is_some()).collect::<NullBuffer>()), found.len())
}

fn from_xml(mut call: Call) -> Result<Typed> {
    let (ty, leaves) = (schema_in(&mut call)?, Options::of(&mut call, 2)?.finish(call.context)?);
    check_type(&call, &ty)?;
    Ok(call.kernel(vec![call.to(0, &STRING)?], ty.clone(), move |args| {
        let texts = args.column::<Str>(0)?;
        let packages: Vec<_> = (0..args.rows).map(|row| texts.get(row).map(|text| parse(text).ok())).collect();
        if leaves.fails_fast && packages.iter().flatten().any(Option::is_none) {
            return Err(malformed());
        }
        let roots = packages.iter().map(|own| {
            Some(vec![own.as_ref()?.as_ref().and_then(root_of).map_or(Found::Text(String::new()), Found::Element)])
        });
        read(&roots.collect::<Vec<_>>(), &ty, &leaves)
    }))
}

fn shape_of(element: Element, has_attributes: bool, leaves: &Leaves) -> Shape {
    let leaf = |text: &str| if text.is_empty() { Shape::Null } else { Shape::Leaf(leaves.infer(text, false)) };
    let attributes = element.attributes().into_iter().filter(|_| has_attributes);
    let mut fields: std::collections::BTreeMap<_, _> =
        attributes.map(|own| (format!("_{}", own.name().local_part()), leaf(own.value()))).collect();
    for child in children(element) {
        let (name, shape) = (child.name().local_part().to_owned(), shape_of(child, has_attributes, leaves));
        let merged = match fields.remove(&name) {
            None => shape,
            Some(Shape::Array(earlier)) => Shape::Array(Box::new(earlier.with(shape))),
            Some(earlier) => Shape::Array(Box::new(earlier.with(shape))),
        };
        fields.insert(name, merged);
    }
    match leaf(&text_of(element)) {
        own if fields.is_empty() => own,
        own => Shape::Object(
            fields.into_iter().chain((own != Shape::Null).then(|| (TEXT_FIELD.to_owned(), own))).collect(),
        ),
    }
}

/// For each row, its lines. A NULL has none.
fn written(values: &ArrayRef, name: &str, depth: usize, leaves: &Leaves) -> Result<Vec<Option<String>>> {
    let (indent, rows) = ("    ".repeat(depth), 0..values.len());
    if name.starts_with('_') || !name.chars().all(|own| own.is_alphanumeric() || "_-.".contains(own)) {
        return Err(Error::unsupported(format!("to_xml writes only elements, and {name} is not the name of one")));
    }
    let joined = |lines: Vec<&str>| Some(lines.join("\n")).filter(|all| !all.is_empty());
    Ok(match values.data_type() {
        DataType::List(_) => {
            let lists = Lists::of(values)?;
            let all = written(lists.values(), name, depth, leaves)?;
            rows.map(|row| joined(lists.places(row).filter_map(|place| all[place].as_deref()).collect())).collect()
        }
        DataType::Struct(fields) => {
            let columns = values
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(own, field)| written(own, field.name(), depth + 1, leaves))
                .collect::<Result<Vec<_>>>()?;
            let element = |row: usize| match joined(columns.iter().filter_map(|own| own[row].as_deref()).collect()) {
                Some(inner) => format!("{indent}<{name}>\n{inner}\n{indent}</{name}>"),
                None => format!("{indent}<{name}/>"),
            };
            rows.map(|row| values.is_valid(row).then(|| element(row))).collect()
        }
        _ => {
            let texts = leaves.write(values)?;
            rows.map(|row| {
                Some(format!(
                    "{indent}<{name}>{}</{name}>",
                    texts.get(row)?.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
                ))
            })
            .collect()
        }
    })
}
