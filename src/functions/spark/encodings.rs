//! Between text and bytes: hexadecimal, Base64, character sets and URLs.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use datafusion::arrow::datatypes::DataType;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Bin, Bool, Long, Str, rows};
use super::strings::as_bytes;
use super::types::is_datetime;
use crate::error::{Error, Result};

const LINE_LENGTH: usize = 76;
const ESCAPED_IN_FORMS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_').remove(b' ');

pub(super) const FUNCTIONS: &[Entry] = &[
    ("hex(expr)", |call| match call.ty(0).is_numeric() {
        true => rows!(call, |number: Long| -> Str { format!("{number:X}") }),
        false => rows!(as_bytes(&call)?, |bytes: Bin| -> Str { hex(bytes).to_uppercase() }),
    }),
    ("unhex(expr)", |call| rows!(call, |text: Str| -> Bin { unhex(text) })),
    ("base64(bin)", |call| {
        rows!(call, |bytes: Bin| -> Str {
            bytes.chunks(LINE_LENGTH / 4 * 3).map(|line| STANDARD.encode(line)).collect::<Vec<_>>().join("\r\n")
        })
    }),
    ("unbase64(str)", |call| {
        rows!(call, |text: Str| -> Bin { unbase64(text, |own| !own.is_ascii_alphanumeric() && !"+/=".contains(own))? })
    }),
    ("to_binary(str[, fmt])", to_binary),
    ("try_to_binary(str[, fmt])", |call| to_binary(call).map(Typed::leniently)),
    ("to_char|to_varchar(expr, format)", |mut call| match call.ty(0) {
        ty if is_datetime(ty) => call.apply("date_format", [call.arg(0), call.arg(1)]),
        ty if ty.is_binary() => match &*call.constant_text(1)?.to_lowercase() {
            "utf-8" => call.apply("decode", [call.arg(0), call.arg(1)]),
            format @ ("hex" | "base64") => call.apply(format, [call.arg(0)]),
            other => Err(Error::invalid(format!(
                "{} of a binary takes 'base64', 'hex' or 'utf-8', and not '{other}'",
                call.name
            ))),
        },
        _ => super::number_formats::to_char(&call),
    }),
    ("encode(str, charset)", |call| rows!(call, |text: Str, charset: Str| -> Bin { encode(text, charset)? })),
    ("decode(expr, search[, ...])", decode),
    ("is_valid_utf8(str)", |call| rows!(as_bytes(&call)?, |bytes: Bin| -> Bool { str::from_utf8(bytes).is_ok() })),
    ("make_valid_utf8(str)", |call| {
        rows!(as_bytes(&call)?, |bytes: Bin| -> Str { String::from_utf8_lossy(bytes).into_owned() })
    }),
    ("validate_utf8(str)", |call| {
        rows!(as_bytes(&call)?, |bytes: Bin| -> Str {
            str::from_utf8(bytes).map_err(|_| Error::invalid("the text is not UTF-8"))?
        })
    }),
    ("try_validate_utf8(str)", |call| rows!(as_bytes(&call)?, |bytes: Bin| -> Str { str::from_utf8(bytes).ok() })),
    ("url_encode(str)", |call| {
        rows!(call, |text: Str| -> Str { utf8_percent_encode(text, ESCAPED_IN_FORMS).to_string().replace(' ', "+") })
    }),
    ("url_decode(str)", url_decode),
    ("try_url_decode(str)", |call| url_decode(call).map(Typed::leniently)),
];

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

pub(super) fn unhex(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<_> = text.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    Some(digits.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, digit| byte * 16 + digit) as u8).collect())
}

fn unbase64(text: &str, is_skipped: fn(char) -> bool) -> Result<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(base64::engine::DecodePaddingMode::Indifferent);
    let (digits, wrong) = (text.replace(is_skipped, ""), || Error::invalid("the text is not in Base64"));
    if digits.ends_with('=') && (!digits.len().is_multiple_of(4) || (digits.ends_with("==") && !text.contains("=="))) {
        return Err(wrong());
    }
    GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(digits).map_err(|_| wrong())
}

fn to_binary(call: Call) -> Result<Typed> {
    rows!(call.or(1, Typed::text("hex")), |text: Str, format: Str| -> Bin {
        match &*format.to_lowercase() {
            "hex" => unhex(text).ok_or_else(|| Error::invalid("the text is not hexadecimal"))?,
            "base64" => unbase64(text, char::is_whitespace)?,
            "utf-8" | "utf8" => text.as_bytes().to_vec(),
            _ => return Err(Error::invalid(format!("to_binary takes 'base64', 'hex' or 'utf-8', and not '{format}'"))),
        }
    })
}

fn unknown(charset: &str) -> Error {
    Error::unsupported(format!("the character set '{charset}' is not supported"))
}

fn encode(text: &str, charset: &str) -> Result<Vec<u8>> {
    let up_to = |last: u8| {
        let byte = |own: char| {
            u8::try_from(own)
                .ok()
                .filter(|byte| *byte <= last)
                .ok_or_else(|| Error::invalid(format!("{charset} has no character {own}")))
        };
        text.chars().map(byte).collect()
    };
    Ok(match &*charset.to_uppercase() {
        "UTF-8" => text.into(),
        "US-ASCII" => return up_to(127),
        "ISO-8859-1" => return up_to(255),
        "UTF-16" => (!text.is_empty())
            .then_some(0xFEFF)
            .into_iter()
            .chain(text.encode_utf16())
            .flat_map(u16::to_be_bytes)
            .collect(),
        "UTF-16BE" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        "UTF-16LE" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "UTF-32" => text.chars().flat_map(|own| u32::from(own).to_be_bytes()).collect(),
        _ => return Err(unknown(charset)),
    })
}

fn decode_bytes(bytes: &[u8], charset: &str) -> Result<String> {
    let strictly = |encoding: &'static encoding_rs::Encoding, bytes| {
        encoding.decode_without_bom_handling_and_without_replacement(bytes).map(String::from)
    };
    let text = match (&*charset.to_uppercase(), bytes) {
        ("UTF-8", _) => strictly(encoding_rs::UTF_8, bytes),
        ("US-ASCII", _) => strictly(encoding_rs::UTF_8, bytes).filter(|text| text.is_ascii()),
        ("ISO-8859-1", _) => Some(encoding_rs::mem::decode_latin1(bytes).into_owned()),
        ("UTF-16", [0xFF, 0xFE, rest @ ..]) | ("UTF-16LE", rest) => strictly(encoding_rs::UTF_16LE, rest),
        ("UTF-16", [0xFE, 0xFF, rest @ ..]) | ("UTF-16" | "UTF-16BE", rest) => strictly(encoding_rs::UTF_16BE, rest),
        ("UTF-32", _) => bytes.chunks(4).map(|own| char::from_u32(u32::from_be_bytes(own.try_into().ok()?))).collect(),
        _ => return Err(unknown(charset)),
    };
    text.ok_or_else(|| Error::invalid(format!("the bytes are not text in {charset}")))
}

/// With more than two arguments it is a CASE, in which NULL matches NULL.
fn decode(call: Call) -> Result<Typed> {
    if call.args.len() == 2 {
        return rows!(call.with(vec![call.to(0, &DataType::Binary)?, call.arg(1)]), |bytes: Bin,
                                                                                    charset: Str|
         -> Str {
            decode_bytes(bytes, charset)?
        });
    }
    let is_search = |place: usize| place % 2 == 1 && place + 1 < call.args.len();
    let part =
        |place| if is_search(place) { call.apply("<=>", [call.arg(0), call.arg(place)]) } else { Ok(call.arg(place)) };
    call.context.apply("case when", (1..call.args.len()).map(part).collect::<Result<_>>()?)
}

fn url_decode(call: Call) -> Result<Typed> {
    rows!(call, |text: Str| -> Str {
        if !text.split('%').skip(1).all(|rest| rest.get(..2).and_then(unhex).is_some()) {
            return Err(Error::invalid("in a URL, % must come before two hexadecimal digits"));
        }
        percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
    })
}
