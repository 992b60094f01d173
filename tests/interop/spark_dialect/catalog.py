"""The calls that are compared with Spark's, in the notation of edge_values/forms.py."""

from edge_values.forms import catalog

CASTS = """
cast: CAST($source AS {BOOLEAN|TINYINT|SMALLINT|INT|BIGINT|FLOAT|DOUBLE})
cast: CAST($source AS {DECIMAL|DECIMAL(4,1)|DECIMAL(38,18)|DECIMAL(38,38)})
cast: CAST($source AS {DATE|TIMESTAMP|TIMESTAMP_NTZ|BINARY})
cast: CAST($numeral AS {BOOLEAN|TINYINT|INT|BIGINT|FLOAT|DOUBLE|DECIMAL(4,1)|DECIMAL(38,0)})
cast: CAST($moment AS {DATE|TIMESTAMP|TIMESTAMP_NTZ})
cast: CAST($time AS {DATE|TIMESTAMP|TIMESTAMP_NTZ})
cast: CAST($any AS STRING)
cast: concat_ws(' ', string($float), string($double), string($wide), string($instant))
cast: CAST($interval AS {STRING|INT|BIGINT|DECIMAL(20,3)|INTERVAL YEAR|INTERVAL HOUR|INTERVAL MINUTE TO SECOND})
cast: CAST($number AS {INTERVAL YEAR|INTERVAL DAY|INTERVAL SECOND})
cast: CAST($duration AS {INTERVAL YEAR TO MONTH|INTERVAL DAY|INTERVAL DAY TO SECOND|INTERVAL})
cast: CAST($bytes AS {BINARY|STRING|VARCHAR(2)|CHAR(4)})
cast: CAST($list AS {ARRAY<STRING>|ARRAY<TINYINT>|ARRAY<BOOLEAN>})
cast: CAST($struct AS {STRUCT<a: INT, b: STRING>|STRUCT<a: STRING, b: INT>})
cast: CAST($map AS {MAP<STRING, STRING>|MAP<BINARY, DOUBLE>})
cast: CAST($plain AS VARIANT)
cast: CAST(try_parse_json($json) AS {STRING|INT|DOUBLE|BOOLEAN|ARRAY<INT>|MAP<STRING, STRING>|STRUCT<a: INT>})
cast: $numeral::INT
try_cast($source AS {BOOLEAN|TINYINT|BIGINT|FLOAT|DECIMAL(4,1)|DATE|TIMESTAMP})
try_cast($moment AS {DATE|TIMESTAMP|TIMESTAMP_NTZ})
try_cast($list AS ARRAY<TINYINT>)
boolean,tinyint,smallint,int,bigint,float,double,decimal,string,binary($numeral)
date,timestamp($moment)
"""

ARITHMETIC = """
add: $operand + $operand2
subtract: $operand - $operand2
multiply: $operand * $operand2
divide: $operand / $operand2
remainder: $operand % $operand2
div: $operand div $operand2
same types: $number {+|-|*|/|%|div} $number
pmod,mod,try_add,try_subtract,try_multiply,try_divide,try_mod($number, $number)
pmod,try_divide($operand, $operand2)
minus: -($operand)
abs,negative,positive($operand)
abs,negative,sign($interval)
bits: $integer {&|^} $integer2
bits: $integer | $integer2
bits: ~($integer)
shift: $integer {<<|>>|>>>} $small
shiftleft,shiftright,shiftrightunsigned,bit_get,getbit($integer, $small)
bit_count($integer)
round,bround,ceil,ceiling,floor($operand)
round,bround,ceil,floor($number, {0|1|-1|2|20|-20})
interval sum: $interval {+|-} $interval
interval sum: $span {+|-} $interval
interval product: $interval {*|/} $number
interval quotient: $interval {/|div} $interval
try_add,try_subtract($interval, $interval)
try_multiply,try_divide($interval, $int)
conv($coded, $base, $base)
"""

COMPARISONS = """
comparison: $any {=|<|<=>} $any
comparison: $operand {=|<>|<|<=|>|>=|<=>} $operand2
comparison: $when {=|<|>=} $when2
comparison: $bool {=|<} $operand
comparison: $bytes {=|<} $bytes2
distinct: $plain IS DISTINCT FROM $plain
equal_null($any, $any)
between: $operand BETWEEN $operand2 AND $operand2
in: $operand {IN|NOT IN} ($operand2, $operand2)
in: $number IN (0, 1, 2.5, {7|NULL})
in: $when IN ($when2, DATE '2024-02-29')
in: $any IN ($any, $any)
and: $bool AND $bool
or: $bool OR $bool
not: NOT $bool
truth: $bool IS {TRUE|NOT FALSE|UNKNOWN}
isnull,isnotnull,typeof($any)
isnan,nullifzero,zeroifnull($operand)
if($bool, $operand, $operand2)
when: CASE WHEN $bool THEN $plain ELSE $plain2 END
case: CASE $operand WHEN $operand2 THEN 1 ELSE 0 END
coalesce,nullif,greatest,least($operand, $operand2)
coalesce,greatest($when, $when2)
nvl,ifnull,nullif,greatest,least($any, $any)
nvl2($text, $number, $number2)
nanvl($real, $operand)
decode($int, $int, 'one', NULL, 'none', 'other')
assert_true($bool)
raise_error: if($bool, raise_error($text), 1)
"""

DATES = """
date sum: $when {+|-} $interval
date sum: $date {+|-} {1|-1|1Y|1L|365}
date difference: $when - $when2
try_add,try_subtract($time, $interval)
year,quarter,month,day,dayofmonth,dayofyear,dayofweek,weekday,weekofyear,dayname,monthname,last_day($when)
hour,minute,second($when)
extract({YEAR|YEAROFWEEK|QUARTER|MONTH|WEEK|DAY|DOW|DOW_ISO|DOY|HOUR|MINUTE|SECOND} FROM $time)
extract({YEAR|MONTH|DAY|HOUR|MINUTE|SECOND} FROM $interval)
date_part,datepart({'yr'|'secs'}, $time)
unix_date($date)
date_from_unix_date($small)
make_date($year, $month, $day)
date_add,dateadd,date_sub,add_months($when, $small)
date_add,add_months($date, $int)
datediff,date_diff,months_between($when, $when)
months_between($instant, $instant, $bool)
next_day($date, $weekday)
trunc($when, $unit)
date_trunc($unit, $when)
date_format($time, {'yyyy-MM-dd HH:mm:ss.SSSSSS'|'y M d H m s S'|'yy MMM MMMM E EEEE D'|'h K k a Q QQQ G F'})
date_format($instant, {'XXX x Z O'|'z VV'|'zzzz'|"'at' L[ d]"|''|'YYYY'})
from_unixtime($epoch)
from_unixtime($epoch, 'dd/MM/yy h a')
unix_timestamp,to_unix_timestamp,to_timestamp,to_timestamp_ltz,to_timestamp_ntz,try_to_timestamp($when)
to_date,try_to_date($when)
to_timestamp,try_to_timestamp,to_date($formatted, {'dd/MM/yyyy'|'d/M/y[ HH:mm]'|'MMM d yy'|'yyyyMMdd'|'hh:mm a'})
unix_timestamp,to_timestamp_ntz,try_to_date($formatted, 'd/M/y[ HH:mm]')
to_timestamp,timestamp_seconds($number)
timestamp_seconds,timestamp_millis,timestamp_micros($epoch)
unix_seconds,unix_millis,unix_micros($instant)
from_utc_timestamp,to_utc_timestamp($when, $zone)
convert_timezone($zone, $zone, $clock)
convert_timezone($zone, $time)
make_timestamp,make_timestamp_ltz,make_timestamp_ntz($year, $month, $day, 2, 30, $seconds)
try_make_timestamp,try_make_timestamp_ltz,try_make_timestamp_ntz($year, $month, $day, 2, 30, $seconds)
make_timestamp(2024, 3, 10, $small, 30, 0, $zone)
timestampadd({YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|SECOND|MICROSECOND}, $small, $time)
timestampdiff,timediff({YEAR|MONTH|WEEK|DAY|HOUR|MILLISECOND}, $time, $time)
make_ym_interval($int, $small)
make_dt_interval($int, $small, $small, $seconds)
make_interval,try_make_interval($int, $small, $small, $small, $small, 1, $seconds)
current_timezone()
"""

SUBSCRIPTS = """
subscript: ($list)[$index]
subscript: ($map)[$text]
field: ($struct).n
field: ($pairs).v
element_at,try_element_at,get($list, $index)
element_at,try_element_at($map, $text)
elt($index, $bytes, $bytes)
size,cardinality,array_size($list)
size,cardinality($map)
"""

MATH = """
sqrt,cbrt,exp,expm1,sin,cos,tan,cot,sec,csc,asin,acos,atan,sinh,cosh,tanh,asinh,acosh,atanh($double)
degrees,radians,rint,sign,signum,ln,log,log2,log10,log1p($double)
sqrt,rint,sign,ln,bin,hex($operand)
log,pow,power,atan2,hypot($double, $double)
power($operand, $small)
factorial($small)
width_bucket($double, $double, $double, $small)
width_bucket($span, $span, $span, $small)
bitmap_bit_position,bitmap_bucket_number($long)
e,pi()
rand,random,randn({0|42})
uniform({0|-1.5}, 10, 42)
randstr(5, 42)
"""

TEXT = """
length,len,char_length,character_length,octet_length,bit_length($bytes)
lower,lcase,upper,ucase,initcap,ascii,reverse,soundex,quote,mask,sentences,trim,ltrim,rtrim,btrim($text)
length,upper($plain)
chr,char($code)
concat($plain, $plain2)
concat($bytes, $bytes)
concatenation: $plain || $text
concat_ws($piece, $text, $texts)
substr,substring,left,right($bytes, $index)
substr,substring($bytes, $index, $index)
substring($text FROM $index FOR $index)
substring_index,split_part($text, $piece, $index)
overlay($bytes PLACING $bytes FROM $small FOR $small)
overlay($text, $piece, $small)
trim({BOTH|LEADING|TRAILING} $piece FROM $text)
ltrim,rtrim,locate,position,find_in_set($piece, $text)
btrim,replace,instr,contains,startswith,endswith($text, $piece)
contains,startswith,endswith($binary, $binary)
lpad,rpad($bytes, $small, $bytes)
lpad,rpad($bytes, $small)
repeat($text, $small)
space($small)
replace,translate($text, $piece, $piece)
locate($piece, $text, $index)
position($piece IN $text)
levenshtein($text, $text)
levenshtein($text, $text, {0|2|-1})
luhn_check($coded)
mask($text, {'Q'|NULL}, 'é', NULL, '*')
like: $text {LIKE|NOT LIKE|ILIKE} $like
like: $text LIKE $like ESCAPE '?'
like: $text LIKE {ANY|ALL} ('a%', '%c', NULL)
like,ilike($text, $like)
rlike: $text RLIKE $regex
rlike,regexp,regexp_like,regexp_count,regexp_substr,regexp_instr,regexp_extract,regexp_extract_all,split($text, $regex)
regexp_extract,regexp_extract_all,split($text, $regex, {0|2})
regexp_replace($text, $regex, $replacement)
regexp_replace($text, $regex, 'x', {2|40})
hex,base64,md5,sha,sha1,crc32,is_valid_utf8,make_valid_utf8,validate_utf8,try_validate_utf8($bytes)
sha2($bytes, {0|224|256|384|512|1})
hash,xxhash64($any)
hash,xxhash64($plain, $interval)
unhex,unbase64,to_binary,try_to_binary,url_decode,try_url_decode($coded)
to_binary,try_to_binary($coded, {'base64'|'utf-8'})
url_encode($text)
encode($text, {'UTF-8'|'UTF-16'|'UTF-16LE'|'UTF-32'|'ISO-8859-1'|'US-ASCII'})
decode($binary, {'UTF-8'|'UTF-16BE'|'ISO-8859-1'|'US-ASCII'})
to_char,to_varchar($money, {'999'|'0,000,000.00'|'S9999999.99'|'$9.99MI'|'9999999.99PR'})
to_char($time, 'yyyy-MM-dd HH')
to_char($binary, {'hex'|'base64'})
to_number,try_to_number($amount, {'999'|'000'|'S999'|'999MI'|'99,999.99'|'$99.99'|'999PR'})
format_number($number, $small)
format_number($number, {'#,###.##'|'000.0'})
format_string,printf('%s', $plain)
format_string({'%d'|'%,08d'|'%x'|'%-5o.'|'%+d'}, $integer)
format_string({'%f'|'%.2f'|'%e'|'%10.3g'|'%,.0f'}, $real)
format_string({'%5s'|'%.2s'|'%S'|'%b'}, $text)
parse_url,try_parse_url($url, $part)
parse_url($url, 'QUERY', {'k'|'j'})
aes_encrypt($text, $key, 'ECB')
aes_encrypt($text, $key, 'GCM', 'DEFAULT', X'000000000000000000000000', $piece)
aes_decrypt(aes_encrypt($text, $key, {'GCM'|'CBC'}), $1, #0)
try_aes_decrypt($binary, $key)
"""

COLLECTIONS = """
array($operand, $operand2)
array($any, $any)
struct($any, $plain)
named_struct('a', $any, 'b', $int)
array_contains,array_position,array_remove,array_append,array_prepend($list, $item)
array_contains,array_append($ints, $number)
array_insert($list, $small, $item)
array_compact,array_distinct,sort_array,array_sort,array_min,array_max,reverse($list)
sort_array($list, false)
shuffle: sort_array(shuffle($ints))
array_union,array_intersect,array_except,arrays_overlap,concat,arrays_zip($list, $list)
array_union,concat($ints, $doubles)
array_join($texts, $piece)
array_join($texts, $piece, $piece)
array_repeat($any, $small)
slice($list, $index, $index)
flatten($nested)
sequence($small, $small)
sequence($tiny, $tiny, $tiny)
sequence($time, $0 + INTERVAL 70 DAYS, INTERVAL {1 MONTH|20 DAYS|500 HOURS})
map($plain, $any)
map($double, 1, $double, 2)
map_from_arrays($list, $ints)
map_from_entries($pairs)
map_keys,map_values,map_entries($map)
map_contains_key($map, $text)
map_concat($map, $map)
str_to_map($text)
str_to_map($text, $piece, $piece)
transform($list, (x, i) -> struct(x, i, $int))
transform($ints, x -> x + $number)
filter,exists,forall($ints, x -> x > $int)
filter($list, (x, i) -> i < $small)
aggregate,reduce($ints, 0L, (total, x) -> total + x, total -> total * $small)
array_sort($ints, (x, y) -> CASE WHEN nvl(x, 0) < nvl(y, 0) THEN 1 WHEN nvl(x, 0) > nvl(y, 0) THEN -1 ELSE 0 END)
zip_with($list, $ints, (x, y) -> struct(x, y))
map_filter($map, (k, v) -> v > $small)
transform_keys,transform_values($map, (k, v) -> v + $small)
map_zip_with($map, $map, (k, x, y) -> coalesce(x, y))
"""

DOCUMENTS = """
get_json_object($json, $path)
json_array_length,json_object_keys,parse_json,try_parse_json($json)
from_json($json, {'a INT, b STRING'|'a ARRAY<INT>'|'a DECIMAL(3,1)'|'MAP<STRING, STRING>'|'ARRAY<STRUCT<a: DOUBLE>>'})
to_json(named_struct('a', $any))
to_json($list)
to_json($map)
schema_of_json({'[1, 2.5]'|'[[], null]'|'1e2'|'[99999999999999999999, 1]'|'["a", 1]'})
from_csv($csv, {'a INT, b STRING'|'a DOUBLE, b DATE'})
from_csv($csv, 'a INT, b STRING', map('sep', ';'))
to_csv(struct($plain, $text))
schema_of_csv({'1,a'|'1.5,2024-02-29,true'|','})
is_variant_null,schema_of_variant,to_json(try_parse_json($json))
variant_get,try_variant_get(try_parse_json($json), $path, {'int'|'string'|'array<int>'})
variant_get(try_parse_json($json), '$.a')
to_variant_object($list)
to_variant_object($map)
xpath,xpath_boolean,xpath_string,xpath_double,xpath_number($xml, {'a/b'|'a/b/text()'|'a/@c'|'sum(a/b)'|'a/b[2]'})
xpath_float,xpath_long,xpath_int,xpath_short($xml, {'a/b'|'count(//b)'})
from_xml($xml, {'b STRING, _c STRING'|'b ARRAY<DOUBLE>'})
to_xml(named_struct('a', $plain))
schema_of_xml({'<a><b>1</b><b>2</b></a>'|'<a c="x"><b>2.5</b></a>'})
"""

AGGREGATES = """
count,min,max,first,last,first_value,last_value,any_value,collect_list,array_agg($any)
count(DISTINCT $any)
count($int, $text)
first,last,any_value($plain, true)
count_if,bool_and,every,bool_or,any,some($bool)
sum,try_sum,avg,mean,try_avg($summand)
sum,avg(DISTINCT $sample)
min_by,max_by($any, r)
min_by,max_by($0, $sample)
bit_and,bit_or,bit_xor($integer)
stddev,std,stddev_samp,stddev_pop,variance,var_samp,var_pop,skewness,kurtosis($measure)
corr,covar_pop,covar_samp,regr_avgx,regr_avgy,regr_count,regr_intercept,regr_slope($sample, $measure)
regr_r2,regr_sxx,regr_sxy,regr_syy($sample, $sample)
collect_set: sort_array(collect_set($plain))
listagg,string_agg($bytes)
listagg($text, ',') WITHIN GROUP (ORDER BY $0 DESC)
approx_count_distinct($plain)
median($summand)
percentile,percentile_approx,approx_percentile($summand, {0|0.3|array(0.5, 1)})
percentile($measure, 0.5, $day)
percentile_cont,percentile_disc(0.3) WITHIN GROUP (ORDER BY $measure {ASC|DESC})
mode() WITHIN GROUP (ORDER BY $plain)
mode($plain, true)
histogram_numeric($sample, 3)
approx_top_k: array_sort(approx_top_k($sample, 20))
schema_of_variant_agg(try_parse_json($json))
bitmap_count: bitmap_count(bitmap_construct_agg($day))
bitmap_construct_agg: md5(bitmap_construct_agg($day))
bitmap_or_agg: md5(bitmap_or_agg($binary))
bitmap_and_agg: md5(bitmap_and_agg($binary))
hll_sketch_agg: hll_sketch_estimate(hll_sketch_agg($bytes))
hll_sketch_estimate(hll_sketch_agg($long, 4))
hll_union: hll_sketch_estimate(hll_union(hll_sketch_agg($int), hll_sketch_agg($int)))
theta_sketch_agg: theta_sketch_estimate(theta_sketch_agg($double))
theta_sketch_estimate(theta_sketch_agg($bytes))
"""
AGGREGATES += "".join(
    f"theta_{name}: theta_sketch_estimate(theta_{name}(theta_sketch_agg($int), theta_sketch_agg($int)))\n"
    for name in ["union", "intersection", "difference"]
)
for kind, argument in {"bigint": "$long", "float": "$float", "double": "$double"}.items():
    sketch = f"kll_sketch_agg_{kind}({argument})"
    AGGREGATES += f"""
kll_sketch_agg_{kind}: kll_sketch_get_quantile_{kind}({sketch}, array(0D, 1D))
kll_sketch_get_n_{kind}({sketch})
kll_sketch_get_quantile_{kind}({sketch}, 0.5)
kll_sketch_get_rank_{kind}({sketch}, 1)
kll_sketch_merge_{kind}: kll_sketch_get_n_{kind}(kll_sketch_merge_{kind}({sketch}, {sketch}))
"""

WINDOWS = """
row_number() OVER (PARTITION BY g ORDER BY $plain {ASC|DESC}, r)
rank,dense_rank,percent_rank,cume_dist() OVER (PARTITION BY g ORDER BY $plain)
ntile({1|3}) OVER (PARTITION BY g ORDER BY $int, r)
lag,lead($any, {1|0|-2}) OVER (PARTITION BY g ORDER BY r)
lag,lead($int, 2, $int) {IGNORE|RESPECT} NULLS OVER (PARTITION BY g ORDER BY r)
nth_value($plain, 2) {IGNORE|RESPECT} NULLS OVER (PARTITION BY g ORDER BY r)
sum,avg,min($summand) OVER (PARTITION BY g ORDER BY r ROWS 1 PRECEDING)
count(*) OVER (PARTITION BY g ORDER BY $sample {ASC|DESC} RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING)
"""

GENERATORS = """
explode,explode_outer,posexplode,posexplode_outer($list)
explode,explode_outer,posexplode,posexplode_outer($map)
inline,inline_outer($pairs)
stack(2, $plain, $int, $plain)
json_tuple($json, 'a', 'b')
variant_explode,variant_explode_outer(try_parse_json($json))
"""

# These are also walked with ANSI mode off.
IN_BOTH_MODES = {
    "casts": CASTS,
    "arithmetic": ARITHMETIC,
    "comparisons": COMPARISONS,
    "dates": DATES,
    "subscripts": SUBSCRIPTS,
}
SCALARS = IN_BOTH_MODES | {"math": MATH, "text": TEXT, "collections": COLLECTIONS, "documents": DOCUMENTS}
OF_GROUPS = {"aggregates": AGGREGATES, "windows": WINDOWS, "generators": GENERATORS}
CATALOGS = {name: list(catalog(text)) for name, text in (SCALARS | OF_GROUPS).items()}

REASONS = {
    "current_date curdate now current_timestamp localtimestamp": "It reads the clock.",
    "uuid": "It is random, and takes no seed.",
    "current_user user session_user version current_catalog current_database current_schema": (
        "It describes the engine or the session."
    ),
    "monotonically_increasing_id spark_partition_id input_file_name": "It depends on how the rows are split up.",
    "grouping grouping_id": "It takes no values. test_spark_queries.py has it in grouping sets.",
    "window window_time": "It changes the query around it, so it is no call that a line could hold.",
    "hll_union_agg theta_union_agg theta_intersection_agg kll_merge_agg_bigint kll_merge_agg_float "
    "kll_merge_agg_double": "It takes a column of sketches, for which there are no edge values.",
    "kll_sketch_to_string_bigint kll_sketch_to_string_float kll_sketch_to_string_double": (
        "It prints a library's summary for debugging."
    ),
}
NOT_WALKED = {name: reason for names, reason in REASONS.items() for name in names.split()}
