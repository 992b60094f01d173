//! Numbers as people write them, and the type that holds a column of them.

use datafusion::arrow::datatypes::DataType;

/// What parts the whole number from the fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(in crate::files) enum Mark {
    #[default]
    Point,
    Comma,
}

impl Mark {
    /// This mark and the other, which can part thousands.
    fn characters(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }
}

/// These part thousands under either mark. A plain space doesn't: it is as likely a telephone number's.
const GROUP_SPACES: [char; 5] = ['\u{A0}', '\u{202F}', '\u{2009}', '\'', '’'];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::files) struct Number {
    /// The value times ten to the `scale`. `None` if that has too many digits, or is not finite.
    unscaled: Option<i128>,
    scale: i32,
    /// Without leading zeros.
    digits: i32,
    pub has_mark: bool,
    /// Whether the other mark parts its thousands.
    pub is_grouped: bool,
    /// Written with a leading zero or plus, as postal codes and telephone numbers are.
    pub is_code: bool,
    has_exponent: bool,
    is_special: bool,
}

impl Number {
    #[inline]
    pub fn parse(text: &str, mark: Mark) -> Option<Self> {
        Self::parse_plain(text, mark).or_else(|| Self::parse_any(text, mark))
    }

    /// A shortcut for the short numbers that programs write, which have only digits, a minus and a mark.
    #[inline(always)]
    pub fn parse_plain(text: &str, mark: Mark) -> Option<Self> {
        let unsigned = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
        if unsigned.len() > 18 || !unsigned.last()?.is_ascii_digit() {
            return None;
        }
        let (mut value, mut scale) = (0_i64, 0);
        for (at, byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
                _ if scale == 0 && char::from(*byte) == mark.characters().0 => scale = unsigned.len() - 1 - at,
                _ => return None,
            }
        }
        Some(Self {
            unscaled: Some(if unsigned.len() < text.len() { -value } else { value }.into()),
            scale: scale as i32,
            digits: value.checked_ilog10().map_or(0, |power| power as i32 + 1),
            has_mark: scale > 0,
            is_code: matches!(unsigned, [b'0', b'0'..=b'9', ..]),
            ..Self::default()
        })
    }

    #[inline(never)]
    pub fn parse_any(text: &str, mark: Mark) -> Option<Self> {
        let (mark, group) = mark.characters();
        let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
        if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
            let is_special = ["nan", "inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word));
            return is_special.then(|| Self { is_special, ..Self::default() });
        }
        let mut number = Self { unscaled: Some(0), ..Self::default() };
        let (mut run, mut separator) = (0, None);
        for (at, character) in unsigned.char_indices() {
            let is_run_whole = separator.is_none() || run == 3;
            match character {
                '0'..='9' => {
                    number.push_digit(character as u8 - b'0');
                    run += 1;
                }
                'e' | 'E' if run > 0 => {
                    number.scale = number.scale.saturating_sub(unsigned[at + 1..].parse::<i16>().ok()?.into());
                    number.has_exponent = true;
                    break;
                }
                _ if number.has_mark || !is_run_whole => return None,
                _ if character == mark => (number.has_mark, run, separator) = (true, 0, None),
                _ if (character == group || GROUP_SPACES.contains(&character))
                    && run <= 3
                    && !unsigned.starts_with('0')
                    && separator.is_none_or(|earlier| earlier == character) =>
                {
                    (number.is_grouped, run, separator) = (character == group, 0, Some(character));
                }
                _ => return None,
            }
        }
        if run == 0 || (separator.is_some() && run != 3) {
            return None;
        }
        number.is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..])
            || (text.starts_with('+') && !number.has_mark && !number.has_exponent);
        let is_negative = text.starts_with(['-', '−']);
        number.unscaled = number.unscaled.map(|value| if is_negative { -value } else { value });
        Some(number)
    }

    fn push_digit(&mut self, digit: u8) {
        self.digits += i32::from(self.digits > 0 || digit > 0);
        self.scale += i32::from(self.has_mark);
        self.unscaled = self.unscaled.filter(|_| self.digits <= 38).map(|value| value * 10 + i128::from(digit));
    }

    /// The value times ten to the `scale`, if that is whole.
    #[inline]
    pub fn scaled(&self, scale: i8) -> Option<i128> {
        let (value, shift) = (self.unscaled?, i32::from(scale) - self.scale);
        match shift {
            0 => Some(value),
            1.. => value.checked_mul(10_i128.checked_pow(shift.unsigned_abs())?),
            _ => 10_i128.checked_pow(shift.unsigned_abs()).filter(|unit| value % unit == 0).map(|unit| value / unit),
        }
    }

    /// The nearest double to `text`, which this was parsed from, unless it is beyond their range.
    #[inline]
    pub fn double(&self, text: &str, mark: Mark) -> Option<f64> {
        // Both of these numbers are exact as doubles, so their quotient is rounded only once.
        if let (Some(value @ (-999_999_999_999_999..=-1 | 1..=999_999_999_999_999)), 0..=15) =
            (self.unscaled, self.scale)
        {
            return Some(value as i64 as f64 / 10_i64.pow(self.scale.unsigned_abs()) as f64);
        }
        let (mark, group) = mark.characters();
        let plain = || {
            let kept = text.chars().filter(|character| *character != group && !GROUP_SPACES.contains(character));
            kept.collect::<String>().replace(mark, ".").replace('−', "-").parse().ok()
        };
        let value: f64 = text.parse().ok().filter(|_| !self.is_grouped).or_else(plain)?;
        if value.is_nan() { Some(f64::NAN) } else { (value.is_finite() || self.is_special).then_some(value) }
    }
}

/// What a column's numbers need.
#[derive(Debug, Default)]
pub(in crate::files) struct Numbers {
    pub has_mark: bool,
    pub is_grouped: bool,
    pub has_code: bool,
    /// Whether some have no mark.
    pub has_whole: bool,
    whole_digits: i32,
    scale: i32,
    digits: i32,
    exceeds_long: bool,
    has_exponent: bool,
    has_special: bool,
}

impl Numbers {
    pub fn add(&mut self, number: &Number) {
        self.has_mark |= number.has_mark;
        self.is_grouped |= number.is_grouped;
        self.has_whole |= !number.has_mark;
        self.has_code |= number.is_code;
        self.has_exponent |= number.has_exponent;
        self.has_special |= number.is_special;
        self.whole_digits = self.whole_digits.max(number.digits.saturating_sub(number.scale));
        self.scale = self.scale.max(number.scale);
        self.digits = self.digits.max(number.digits);
        self.exceeds_long |= number.unscaled.is_none_or(|value| i64::try_from(value).is_err());
    }

    /// A fraction of more than `exact_places` is taken for a printed double, if a double could have
    /// printed it. `None` if no type holds all the digits.
    pub fn data_type(&self, exact_places: i32) -> Option<DataType> {
        let precision = self.whole_digits.saturating_add(self.scale);
        let is_whole = !self.has_mark && !self.has_exponent && !self.has_special;
        // Doubles print up to 17 digits, and hold every whole number of 15.
        let may_be_double = self.digits <= 17 && (self.whole_digits <= 15 || self.has_exponent);
        match precision {
            _ if is_whole && !self.exceeds_long => Some(DataType::Int64),
            _ if self.has_special && self.whole_digits > 15 && !self.has_exponent => None,
            _ if self.has_special || (!is_whole && may_be_double && self.scale > exact_places) => {
                Some(DataType::Float64)
            }
            ..=18 => Some(DataType::Decimal128(18, self.scale as i8)),
            19..=38 => Some(DataType::Decimal128(38, self.scale as i8)),
            _ => self.has_exponent.then_some(DataType::Float64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_changes_no_number() {
        let mut texts = vec![String::new(), "9".repeat(14)];
        for _ in 0..5 {
            texts = texts
                .iter()
                .flat_map(|text| ["", "0", "7", "-", ".", ","].map(|next| format!("{text}{next}")))
                .collect();
        }
        for (text, mark) in texts.iter().flat_map(|text| [(text, Mark::Point), (text, Mark::Comma)]) {
            assert_eq!(Number::parse(text, mark), Number::parse_any(text, mark), "{text}");
        }
    }

    #[test]
    fn a_number_is_read_under_each_mark_that_fits_it() {
        for (text, point, comma) in [
            ("-12", Some(-12_000), Some(-12_000)),
            ("1.234", Some(1_234), Some(1_234_000)),
            ("0.234", Some(234), None),
            ("1,234.5", Some(1_234_500), None),
            ("−1.234.567,5", None, Some(-1_234_567_500)),
            ("1\u{A0}234,5", None, Some(1_234_500)),
            (".5e1", Some(5_000), None),
            ("1234,567", None, Some(1_234_567)),
            ("1,23,456", None, None),
            ("1.2.3", None, None),
            ("5.", None, None),
            ("1e", None, None),
            ("1 234", None, None),
        ] {
            let read = |mark| Number::parse(text, mark).map(|number| number.scaled(3).unwrap());
            assert_eq!((read(Mark::Point), read(Mark::Comma)), (point, comma), "{text}");
        }
    }
}
