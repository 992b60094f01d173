"""The calls that are walked, in the notation of forms.py."""

from .forms import catalog

MATH = """
abs,ceil,floor,round,trunc($number)
signum($number) => sign($0)
round,trunc($number, $small)
round,trunc($number, {0|1|-1|2|20|-20|40})
acos,acosh,asin,asinh,atan,atanh,cbrt,cos,cosh,cot,degrees,exp,ln,log2,log10,radians,sin,sinh,sqrt,tan,tanh($double)
sqrt,ln,log,isnan($number)
iszero($number) => $0 = 0
atan2($real, $real)
nanvl($real, $real) => CASE WHEN isnan($0) THEN $1 ELSE $0 END
log,power($number, $number)
power($number, $small)
factorial($small)
gcd,lcm($integer, $integer)
pi()
"""

TEXT = """
ascii,bit_length,character_length,lower,upper,reverse,ltrim,rtrim($text)
initcap($text) => none
btrim($text) => trim($0)
btrim($text, $piece) => trim($0, $1)
octet_length($text) => strlen($0)
ltrim,rtrim,contains,starts_with,ends_with,strpos($text, $piece)
levenshtein($text, $text)
find_in_set($piece, $text) => none
chr($code)
concat($text, $text)
concat($plain, $text) => none
concat_ws($piece, $text, $text)
left,right,repeat,substr($text, $index)
substr($text, $index, $index)
lpad,rpad($text, $small, $piece)
lpad,rpad($text, $index) => none
overlay($text PLACING $piece FROM $index FOR $index) => none
overlay($text PLACING $piece FROM $index) => none
replace,translate($text, $piece, $piece)
split_part($text, $piece, $index)
substr_index($text, $piece, $index) => none
to_hex($long) => lower(to_hex($0))
md5($bytes)
sha256($bytes) => unhex(sha256($0))
sha224,sha384,sha512($bytes) => none
digest($bytes, {'md5'|'sha256'|'blake3'}) => none
encode($binary, 'hex') => lower(hex($0))
encode($bytes, {'base64'|'hex'}) => none
decode($numeral, {'base64'|'hex'}) => none
regexp_like($text, $regex) => regexp_matches($0, $1)
regexp_like($text, $regex, 'i') => regexp_matches($0, $1, 'i')
regexp_match($text, $regex) => none
regexp_replace($text, $regex, $piece)
regexp_replace($text, $regex, $piece, {'g'|'i'})
regexp_count($text, $regex) => len(regexp_extract_all($0, $1))
regexp_count,regexp_instr($text, $regex, $index) => none
regexp_instr($text, $regex, $small, $small) => none
"""

FIELDS = "{'year'|'quarter'|'month'|'week'|'day'|'hour'|'minute'|'second'|'millisecond'|'microsecond'}"
TIME = f"""
date_part({FIELDS}, $when)
date_part({{'dow'|'doy'|'isodow'|'isoyear'|'epoch'}}, $when)
date_part({{'hour'|'minute'|'microsecond'|'epoch'}}, $time)
date_part({{'year'|'month'|'day'|'hour'|'minute'|'epoch'}}, $interval)
date_part('year', $when) {{=|<|>=|<>}} $year
date_trunc({FIELDS}, $when)
date_trunc({{'hour'|'minute'|'second'}}, $time) => none
date_bin(INTERVAL {{'1 day'|'15 minutes'|'1 month'}}, $when) => time_bucket(INTERVAL #0, $0)
date_bin(INTERVAL {{'1 day'|'1 month'|'0 days'|'-1 day'}}, $clock, TIMESTAMP '2001-01-31 12:00:00') => none
make_date($year, $small, $small)
make_time($small, $small, $small)
make_time({0 | 23 | 24}, {0 | 59}, $small)
from_unixtime($epoch) => none
from_unixtime($epoch, 'Asia/Kolkata') => none
to_char($when, {{'%Y-%m-%d'|'%j %a'|'%H:%M:%S'}}) => strftime($0, #0)
to_char($when, $like) => none
to_char($time, {{'%H:%M'|'%Y'}}) => none
to_date($when) => CAST($0 AS DATE)
to_date,to_time,to_unixtime($moment) => none
to_date($epoch) => none
to_time($clock) => CAST($0 AS TIME)
to_date,to_timestamp,to_unixtime($moment, '%Y-%m-%d %H:%M:%S%.f', '%Y-%m-%d') => none
to_local_time($instant) => CAST($0 AS TIMESTAMP)
to_unixtime($when) => epoch(date_trunc('second', $0))
to_timestamp($number) => none
to_timestamp,to_timestamp_seconds,to_timestamp_millis,to_timestamp_micros,to_timestamp_nanos($epoch) => none
to_timestamp,to_timestamp_seconds,to_timestamp_millis,to_timestamp_micros,to_timestamp_nanos($moment) => none
to_timestamp,to_timestamp_seconds,to_timestamp_millis,to_timestamp_micros,to_timestamp_nanos($when) => none
"""

NESTED = """
make_array($any, $any) => [$0, $1]
array_append($list, $item)
array_prepend($item, $list)
array_concat,array_has_all,array_has_any($list, $list)
array_intersect: array_sort(array_intersect($list, $list)) => list_sort(list_intersect($0, $1), 'ASC', 'NULLS FIRST')
array_union,array_except,arrays_zip($list, $list) => none
array_has,array_position($list, $item)
array_position($list, $item, $index) => none
array_positions,array_remove,array_remove_all($list, $item) => none
array_remove_n($list, $item, $index) => none
array_replace,array_replace_all($list, $item, $item) => none
array_replace_n($list, $item, $item, $index) => none
array_element($list, $index) => list_extract($0, $1)
array_slice($list, $index, $index)
array_slice($list, $small, $small, $index)
array_length,array_pop_back,array_pop_front,array_reverse($list)
array_length($list, $index) => none
array_dims,array_ndims,cardinality($list) => none
array_compact($list) => list_filter($0, lambda x: x IS NOT NULL)
empty($list) => len($0) = 0
array_any_value($list) => list_any_value($0)
array_distinct($list) => none
array_distinct: array_length(array_distinct(array_compact($list))) => len(list_distinct($0))
array_max($list) => list_max($0)
array_min($list) => list_min($0)
array_sort($list, {'ASC'|'DESC'}, {'NULLS FIRST'|'NULLS LAST'})
array_repeat($any, $small) => none
array_repeat($long, $index) => none
array_resize($list, $index, $item)
array_resize($list, $small)
array_to_string($texts, $piece)
array_to_string($list, $piece, $piece) => none
string_to_array($text, $piece)
string_to_array($text, $piece, $piece) => none
flatten($nested)
array_sum($vector) => list_sum($0)
array_avg($vector) => list_avg($0)
array_product($vector) => list_product($0)
array_normalize($vector) => none
array_add,array_subtract($vector, $vector) => none
array_scale($vector, $double) => none
array_distance($vector, $vector) => list_distance($0, $1)
inner_product($vector, $vector) => list_inner_product($0, $1)
cosine_distance($vector, $vector) => list_cosine_distance($0, $1)
range,generate_series($small, $small, $index)
range,generate_series($index)
range,generate_series($date, DATE '0001-03-01', INTERVAL {'1 month'|'-1000 years'|'0 days'}) => none
map([$text], [$any])
map($texts, $longs)
map_keys,map_values,map_entries,cardinality($map)
map_extract($map, $text)
struct($any, $text) => row($0, $1)
named_struct('a', $any) => {'a': $0}
get_field($struct, {'n'|'s'}) => struct_extract($0, #0)
get_field(CASE WHEN $bool THEN $struct END, 'n') => struct_extract(CASE WHEN $0 THEN $1 END, 'n')
get_field(nullif($struct, $struct), 's') => none
get_field($map, {'a'|''|'b'}) => $0[#0]
"""

GENERAL = """
coalesce,nullif,greatest,least($any, $any)
coalesce,nullif,greatest,least($number, $number2)
coalesce,greatest($when, $when2)
nvl($any, $any) => coalesce($0, $1)
nvl2($any, $long, $long) => CASE WHEN $0 IS NULL THEN $2 ELSE $1 END
arrow_cast,arrow_try_cast($number, {'UInt8'|'UInt64'|'Float16'|'Decimal256(76, 38)'|'Decimal32(9, 2)'}) => none
arrow_cast($text, {'LargeUtf8'|'Dictionary(Int8, Utf8)'|'BinaryView'}) => none
cast_to_type,try_cast_to_type($number, $number2) => none
arrow_typeof($number) => none
arrow_metadata(with_metadata($any, 'k', 'v'), 'k') => none
with_metadata($any, 'k', 'v') => $0
arrow_field($number)['data_type'] => none
assert_true($bool) => none
raise_error: CASE WHEN $bool THEN raise_error($text) END => CASE WHEN $0 THEN error(coalesce($1, '')) END
"""

TABLE_FORMATS = """
system.bucket({1|16|2147483647}, $plain) => none
system.truncate({1|10|2147483647}, $plain) => none
system.years,system.months,system.days,system.hours,system.year,system.month,system.day,system.hour($when) => none
parse_json,try_parse_json($json) => none
to_json($any) => none
is_variant_null(try_parse_json($json)) => none
variant_get,try_variant_get(try_parse_json($json), {'$'|'$.a'|'$.a[1]'}, {'int'|'string'|'double'}) => none
st_geomfromtext,st_geogfromtext($wkt) => none
st_geomfromwkb,st_geogfromwkb(st_asbinary(st_point($double, $double))) => none
st_astext,st_asbinary,st_aswkb,st_x,st_y(st_geomfromtext($wkt)) => none
st_point($number, $number) => none
st_makeenvelope($double, $double, $double, $double) => none
st_intersects(st_geomfromtext($wkt), st_point($double, $double)) => none
"""

AGGREGATES = """
count,min,max($any)
count(DISTINCT $any)
count(DISTINCT $measure)
any_value($any)
sum,avg,median($summand)
sum,avg($measure)
sum,avg($decimal)
sum,avg,median(DISTINCT $summand)
var,var_pop,stddev,stddev_pop($summand) => none
var($measure) => var_samp($0)
var_pop,stddev,stddev_pop($measure)
corr,covar_samp,covar_pop,regr_slope,regr_intercept,regr_count,regr_r2($measure, $measure)
regr_avgx,regr_avgy,regr_sxx,regr_syy,regr_sxy($measure, $measure)
bit_and,bit_or,bit_xor($integer)
bit_xor(DISTINCT $integer)
bool_and,bool_or($bool)
array_agg($any ORDER BY i)
array_agg: array_sort(array_agg(DISTINCT $plain)@) => list_sort(array_agg(DISTINCT $0), 'ASC', 'NULLS FIRST')
string_agg($text, {','|''} ORDER BY i)
first_value($any ORDER BY i) => first($0 ORDER BY i)
last_value($any ORDER BY i) => last($0 ORDER BY i)
first_value(i ORDER BY $plain, i) => first(i ORDER BY $0, i)
nth_value($any, {1|2|-1} ORDER BY i) => list($0 ORDER BY i)[#0]
percentile_cont($summand, {0|0.25|0.5|1}) => quantile_cont($0, #0)
approx_distinct($plain) => count(DISTINCT $0)
approx_median($summand) => none
approx_percentile_cont($summand, {0|0.5|1}) => none
approx_percentile_cont_with_weight($measure, 1, {0|0.5|1}) => none
"""

WINDOWS = """
row_number() OVER (@ ORDER BY $any {ASC|DESC} NULLS LAST, i)
rank,dense_rank,percent_rank,cume_dist() OVER (@ ORDER BY $any {ASC|DESC} NULLS {FIRST|LAST})
ntile({1|2|9223372036854775807}) OVER (@ ORDER BY $long, i)
lag,lead($any, {0|1|-1|2}) OVER (@ ORDER BY i)
lag,lead($long, {1|9223372036854775807|-9223372036854775807}, 5) OVER (@ ORDER BY i)
first_value,last_value($any) OVER (@ ORDER BY i ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)
nth_value($any, {1|2|9223372036854775807}) OVER (@ ORDER BY i)
lag: lag($any) IGNORE NULLS OVER (@ ORDER BY i) => lag($0 IGNORE NULLS) OVER (ORDER BY i)
lead: lead($any) IGNORE NULLS OVER (@ ORDER BY i) => lead($0 IGNORE NULLS) OVER (ORDER BY i)
last_value: last_value($any) IGNORE NULLS OVER (@ ORDER BY i) => last_value($0 IGNORE NULLS) OVER (ORDER BY i)
range frame: count(*) OVER (@ ORDER BY $number {ASC|DESC} NULLS LAST RANGE BETWEEN {0|1} PRECEDING AND {0|2} FOLLOWING)
range frame: count(*) OVER (@ ORDER BY $when RANGE INTERVAL {'1 day'|'1 month'|'-1 day'} PRECEDING)
range frame: count(*) OVER (@ ORDER BY $any RANGE CURRENT ROW)
groups frame: count(*) OVER (@ ORDER BY $any GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW)
rows frame: sum($summand) OVER (@ ORDER BY i ROWS BETWEEN 1 FOLLOWING AND {1|9223372036854775807} FOLLOWING)
"""

SCALAR_CATALOGS = {
    name: list(catalog(text))
    for name, text in {
        "math": MATH,
        "text": TEXT,
        "time": TIME,
        "nested": NESTED,
        "general": GENERAL,
        "table_formats": TABLE_FORMATS,
    }.items()
}
GROUP_CATALOGS = {"aggregates": list(catalog(AGGREGATES)), "windows": list(catalog(WINDOWS))}

NOT_WALKED = {
    "random": "It takes no argument, and gives another answer each time.",
    "uuid": "It takes no argument, and gives another answer each time.",
    "now": "It takes no argument, and reads the clock.",
    "current_date": "It takes no argument, and reads the clock.",
    "current_timestamp": "It takes no argument, and reads the clock.",
    "current_time": "It takes no argument, and reads the clock.",
    "timezone": "It is what AT TIME ZONE calls, which is walked as an operator.",
    "similar_to_escape": "It is what SIMILAR TO calls, which is walked as an operator.",
    "multiply_interval": "It is what an interval times a number calls, which is walked as an operator.",
    "divide_interval": "It is what an interval divided by a number calls, which is walked as an operator.",
    "version": "It takes no argument, and names the build.",
    "file_row_index": "It takes no argument, and works only in the scan of a file.",
    "input_file_name": "It takes no argument, and works only in the scan of a file.",
    "union_extract": "No table and no literal has a union type.",
    "union_tag": "No table and no literal has a union type.",
    "grouping": "Its argument names a grouping key, whose value it never sees.",
}
