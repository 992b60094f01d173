//! Tries every reading of a column's sampled values, and settles on one. A column that none fits is text, and one that
//! two fit differently is an error.

use datafusion::arrow::datatypes::DataType;

use crate::error::{Result, excerpt};
use crate::files::Options;
use crate::files::text::{Line, Mark, Moment, Moments, Number, Numbers, Order, Style, is_missing};

const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];
const ORDERS: [Order; 2] = [Order::DayFirst, Order::MonthFirst];
/// Money and measurements have no more places than this.
const EXACT_PLACES: i32 = 9;
/// After this many values, a column in which most are words is not tried any further.
const VALUES_TO_TELL_TEXT: u64 = 1000;

/// A value to show in a message.
#[derive(Debug, Clone)]
struct Example {
    line: Line,
    text: String,
}

/// One way to read the values.
#[derive(Debug, Default)]
struct Reading<T> {
    needs: T,
    hits: u64,
    /// The first value that it can't read, and how many came before.
    miss: Option<(Example, u64)>,
}

impl<T> Reading<T> {
    fn add<V>(&mut self, value: Option<&V>, add: impl FnOnce(&mut T, &V), example: impl FnOnce() -> Example) {
        match value {
            Some(value) => {
                add(&mut self.needs, value);
                self.hits += 1;
            }
            None => _ = self.miss.get_or_insert_with(|| (example(), self.hits)),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Profile {
    pub has_cells: bool,
    /// Those that are not a word for no value.
    values: u64,
    with_digits: u64,
    booleans: u64,
    /// By [`MARKS`].
    numbers: [Reading<Numbers>; 2],
    /// By [`ORDERS`].
    moments: [Reading<Moments>; 2],
    with_mark: Option<Example>,
    in_either_order: Option<Example>,
    short_year: Option<Example>,
    /// The first time that no one type holds with those before it, and why.
    conflict: Option<(Example, &'static str)>,
    addresses: u64,
    /// Of a mark and of an order, the first ambiguity in the file being read, and in any that didn't settle it.
    ambiguities: [Option<Example>; 2],
    unsettled: [Option<Example>; 2],
    /// The hits of [`Profile::leads`] when that file began.
    earlier_leads: [i128; 2],
}

/// What the whole file says of how its values are written.
pub(super) struct Habits<'a> {
    pub options: &'a Options,
    pub zone: &'a str,
    pub delimiter: u8,
    pub mark: Option<Mark>,
    pub order: Option<Order>,
}

/// The one answer that all who have one give.
pub(super) fn unanimous<T: PartialEq>(mut answers: impl Iterator<Item = T>) -> Option<T> {
    answers.next().filter(|first| answers.all(|other| other == *first))
}

impl Profile {
    pub fn add(&mut self, text: &str, options: &Options, line: impl Fn() -> Line) {
        let text = text.trim();
        self.has_cells |= !text.is_empty();
        if is_missing(text) {
            return;
        }
        self.values += 1;
        self.booleans += u64::from(text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"));
        let best =
            self.numbers.iter().map(|reading| reading.hits).chain(self.moments.iter().map(|reading| reading.hits));
        if self.values > VALUES_TO_TELL_TEXT && best.max().unwrap_or(0) * 2 < self.values {
            return;
        }
        self.with_digits += u64::from(text.bytes().any(|byte| byte.is_ascii_digit()));
        let example = || Example { line: line(), text: excerpt(text) };

        let point = Number::parse(text, Mark::Point);
        let is_plain = point.is_some_and(|number| !number.has_mark && !number.is_grouped);
        let numbers = [point, if is_plain { point } else { Number::parse(text, Mark::Comma) }];
        for (reading, number) in self.numbers.iter_mut().zip(&numbers) {
            reading.add(number.as_ref(), Numbers::add, example);
        }
        let is_number = numbers.iter().any(Option::is_some);
        if is_number && !is_plain {
            self.with_mark.get_or_insert_with(example);
            self.addresses += u64::from(text.parse::<std::net::Ipv4Addr>().is_ok());
            if numbers.iter().all(Option::is_some) {
                self.ambiguities[0].get_or_insert_with(example);
            }
        }

        let moments = match (&options.date_format, Moment::parse_iso(text)) {
            (Some(format), iso) => [Moment::parse_as(text, format).or(iso); 2],
            (None, iso) if iso.is_some() || is_number => [iso; 2],
            (None, _) => ORDERS.map(|order| Moment::parse(text, order)),
        };
        for (reading, moment) in self.moments.iter_mut().zip(&moments) {
            reading.add(moment.as_ref(), Moments::add, example);
            if let Some(cause) = reading.needs.conflict() {
                self.conflict.get_or_insert_with(|| (example(), cause));
            }
            if reading.needs.has_short_year {
                self.short_year.get_or_insert_with(example);
            }
        }
        if matches!(moments, [Some(a), Some(b)] if a != b) {
            self.in_either_order.get_or_insert_with(example);
            self.ambiguities[1].get_or_insert_with(example);
        }
    }

    /// How many more values the second mark has read than the first, and the second order.
    fn leads(&self) -> [i128; 2] {
        let lead = |first: u64, second: u64| i128::from(second) - i128::from(first);
        [lead(self.numbers[0].hits, self.numbers[1].hits), lead(self.moments[0].hits, self.moments[1].hits)]
    }

    /// Whether the file being read has told the marks apart, and the orders.
    pub fn proofs(&self) -> [bool; 2] {
        [0, 1].map(|kind| self.leads()[kind] != self.earlier_leads[kind])
    }

    /// One file's habits prove nothing of another's.
    pub fn end_file(&mut self, proofs: [bool; 2]) {
        for ((ambiguity, unsettled), is_proven) in self.ambiguities.iter_mut().zip(&mut self.unsettled).zip(proofs) {
            *unsettled = unsettled.take().or(ambiguity.take().filter(|_| !is_proven));
            *ambiguity = None;
        }
        self.earlier_leads = self.leads();
    }

    /// Whether a reading suits the column, whose other values are then mistakes: it fits four in
    /// five, or all but the first, as below a row of units.
    fn suits<T>(&self, reading: &Reading<T>) -> bool {
        let is_all_but_first = reading.hits + 1 == self.values && matches!(reading.miss, Some((_, 0)));
        self.with_digits > 0 && (reading.hits * 5 >= self.values * 4 || (is_all_but_first && reading.hits > 1))
    }

    /// The index of the reading that fits more values, if one does.
    fn better<T>([first, second]: &[Reading<T>; 2]) -> Option<usize> {
        (first.hits != second.hits).then_some(usize::from(second.hits > first.hits))
    }

    pub fn proven_mark(&self) -> Option<Mark> {
        let index = Self::better(&self.numbers)?;
        let reading = &self.numbers[index];
        // Only thousands can be parted twice, as in 1,234,567. An address such as 10.100.200.250 proves nothing.
        let is_telling = reading.needs.has_mark || (reading.needs.is_grouped && self.addresses == 0);
        (self.suits(reading) && is_telling && !reading.needs.has_code).then_some(MARKS[index])
    }

    pub fn proven_order(&self) -> Option<Order> {
        Self::better(&self.moments).filter(|index| self.suits(&self.moments[*index])).map(|index| ORDERS[index])
    }

    pub fn settle(&self, name: &str, habits: &Habits) -> Result<(DataType, Style)> {
        let declared = habits.options.declared(name).map(|column| column.ty.to_arrow(habits.zone));
        let mut style = Style {
            date_format: habits.options.date_format.clone(),
            is_declared: declared.is_some(),
            ..Style::default()
        };
        let as_text = (DataType::Utf8View, Style::default());
        let may_be = |is_kind: fn(&DataType) -> bool, is_suited| declared.as_ref().map_or(is_suited, is_kind);
        let keep_text = |example: &Example, cause: &str, advice: &str| {
            example
                .line
                .notice(format!("'{}' in column {name} {cause}, so the column is text; {advice}", example.text));
            Ok(as_text.clone())
        };
        let ambiguity = |Doubt { example, cause, advice, is_ambiguous }| match is_ambiguous || declared.is_some() {
            true => Err(example.line.error(format!(
                "'{}' in column {name} {cause}; {advice}, or columns => {{'{name}': 'STRING'}} to keep the text",
                example.text
            ))),
            false => keep_text(example, cause, advice),
        };
        let stray = |(example, before): &(Example, u64), kind: &str| {
            let units = if *before == 0 { "header => 2 if the row belongs to the header, or " } else { "" };
            let advice = format!("set {units}null => '{}' if it means no value", example.text);
            keep_text(example, &format!("is not {kind}, though most there are"), &advice)
        };

        if may_be(DataType::is_temporal, self.moments.iter().any(|reading| self.suits(reading))) {
            if let Some(miss) = latest_miss(&self.moments).filter(|_| declared.is_none()) {
                return stray(miss, "a date");
            }
            style.order = match self.order(habits) {
                Ok(order) => order,
                Err(open) => return ambiguity(open),
            };
            let reading = &self.moments[usize::from(style.order == Some(Order::MonthFirst))];
            return match (declared, &self.conflict, &reading.miss) {
                (Some(declared), ..) => Ok((declared, style)),
                (_, Some((example, cause)), _) => keep_text(
                    example,
                    cause,
                    &format!("set columns => {{'{name}': 'TIMESTAMPTZ'}} or another type to choose one"),
                ),
                (.., Some(miss)) => stray(miss, "a date"),
                _ => Ok((reading.needs.data_type(habits.zone), style)),
            };
        }
        let is_numbers =
            |reading: &Reading<Numbers>| self.suits(reading) && !reading.needs.has_code && self.addresses < self.values;
        if may_be(DataType::is_numeric, self.numbers.iter().any(is_numbers)) {
            if let Some(miss) = latest_miss(&self.numbers).filter(|_| declared.is_none()) {
                return stray(miss, "a number");
            }
            style.mark = match self.mark(habits) {
                Ok(mark) => mark,
                Err(open) => return ambiguity(open),
            };
            let reading = &self.numbers[usize::from(style.mark == Some(Mark::Comma))];
            if declared.is_none()
                && is_numbers(reading)
                && let Some(data_type) = reading.needs.data_type(EXACT_PLACES)
            {
                return reading.miss.as_ref().map_or(Ok((data_type, style)), |miss| stray(miss, "a number"));
            }
        }
        let is_most = |hits: u64| declared.is_none() && hits * 2 > self.values;
        match (latest_miss(&self.numbers), latest_miss(&self.moments)) {
            (Some(miss), _) if self.numbers.iter().any(|reading| is_most(reading.hits) && !reading.needs.has_code) => {
                return stray(miss, "a number");
            }
            (_, Some(miss)) if self.moments.iter().any(|reading| is_most(reading.hits)) => {
                return stray(miss, "a date");
            }
            _ => {}
        }
        let is_boolean = self.values > 0 && self.booleans == self.values;
        Ok((declared.unwrap_or(if is_boolean { DataType::Boolean } else { DataType::Utf8View }), style))
    }

    fn order(&self, habits: &Habits) -> Result<Option<Order>, Doubt<'_>> {
        if let Some(example) = &self.short_year {
            let advice = "say which part is which, as in date_format => '%d/%m/%y'";
            return Err(Doubt { example, cause: "has a year of two digits", advice, is_ambiguous: false });
        }
        let proven = Self::better(&self.moments).map(|index| ORDERS[index]).or(habits.order);
        match (
            proven.filter(|_| self.unsettled[1].is_none()),
            self.unsettled[1].as_ref().or(self.in_either_order.as_ref()),
        ) {
            (None, Some(example)) => Err(Doubt {
                example,
                cause: "may have the day or the month first",
                advice: "set date_format => '%d/%m/%Y' or date_format => '%m/%d/%Y'",
                is_ambiguous: true,
            }),
            (order, _) => Ok(order),
        }
    }

    fn mark(&self, habits: &Habits) -> Result<Option<Mark>, Doubt<'_>> {
        let Some(example) = self.with_mark.as_ref().filter(|_| habits.options.mark.is_none()) else {
            return Ok(habits.options.mark.or(habits.mark));
        };
        let better = Self::better(&self.numbers).map(|index| MARKS[index]);
        let has_only_points = !self.numbers[0].needs.is_grouped && !self.numbers[1].needs.has_mark;
        let proven = self.proven_mark().or(habits.mark.filter(|mark| better.is_none_or(|better| better == *mark)));
        // Where commas don't part the cells, a spreadsheet may have written 1.250 beside 800.
        let may_be_grouped = habits.delimiter == b';' || (habits.delimiter != b',' && self.numbers[0].needs.has_whole);
        let is_plain = proven == Some(Mark::Point) && !self.numbers[0].needs.is_grouped && habits.delimiter != b';';
        let example = self.unsettled[0].as_ref().unwrap_or(example);
        match proven.filter(|_| is_plain || self.unsettled[0].is_none()) {
            // Between commas, "1,2" is as likely a list.
            Some(Mark::Comma) if habits.delimiter == b',' && !has_only_points => {
                let advice = "set decimal_separator => ',' if it is";
                Err(Doubt { example, cause: "may be a number with a decimal comma", advice, is_ambiguous: false })
            }
            Some(mark) => Ok(Some(mark)),
            None if has_only_points && !may_be_grouped && proven.is_none() => Ok(None),
            None => Err(Doubt {
                example,
                cause: "may have a decimal mark or a thousands separator",
                advice: "set decimal_separator => '.' or decimal_separator => ','",
                is_ambiguous: better.is_none() || self.unsettled[0].is_some(),
            }),
        }
    }
}

/// Why the file doesn't settle how a column is written.
struct Doubt<'a> {
    example: &'a Example,
    cause: &'static str,
    advice: &'static str,
    /// Whether two readings fit, and give different values.
    is_ambiguous: bool,
}

/// If neither reading fits every value, the first miss of the one that got further.
fn latest_miss<T>([first, second]: &[Reading<T>; 2]) -> Option<&(Example, u64)> {
    Some(std::cmp::max_by_key(second.miss.as_ref()?, first.miss.as_ref()?, |(_, before)| *before))
}
