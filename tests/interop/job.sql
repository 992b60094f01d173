-- A shop's nightly load, as it would be written for Spark. test_spark_job.py fills in the format, the namespace and the
-- input folder. A statement ends with a semicolon at the end of a line.

SET spark.sql.shuffle.partitions = 1;
SET spark.sql.adaptive.coalescePartitions.enabled = true;
SET spark.sql.autoBroadcastJoinThreshold = 64MB;
SET spark.sql.session.timeZone = UTC;

CREATE DATABASE IF NOT EXISTS ${namespace};
USE ${namespace};

DECLARE OR REPLACE VARIABLE run_date DATE DEFAULT DATE '2024-03-02';
DECLARE OR REPLACE VARIABLE session_gap INT DEFAULT 30;
DECLARE OR REPLACE VARIABLE average_order DECIMAL(12, 2);

-- Sources

CREATE OR REPLACE TEMPORARY VIEW raw_events
USING json
OPTIONS (path '${input}/events');

CREATE OR REPLACE TEMPORARY VIEW raw_customers (
    customer_id BIGINT, full_name STRING, email STRING, phone STRING, country STRING, tier STRING, changed_on DATE
)
USING csv
OPTIONS (path '${input}/customers.csv', header 'true', sep ';', dateFormat 'dd/MM/yyyy', nullValue 'N/A');

CREATE OR REPLACE TEMPORARY VIEW products
USING csv
OPTIONS (path '${input}/products.csv', header 'true', inferSchema 'true');

CACHE TABLE products;

-- Targets

CREATE TABLE IF NOT EXISTS events (
    event_id STRING NOT NULL COMMENT "the producer's key",
    customer_id BIGINT,
    event_type STRING,
    event_time TIMESTAMP,
    device STRUCT<os: STRING, major: INT>,
    campaign STRING,
    params MAP<STRING, STRING>,
    tags ARRAY<STRING>,
    payload STRING,
    event_date DATE
)
USING ${format}
PARTITIONED BY (event_date)
COMMENT 'One row for each event'
TBLPROPERTIES ('quality' = 'silver');

CREATE TABLE IF NOT EXISTS dim_customer (
    customer_key STRING,
    customer_id BIGINT,
    full_name STRING,
    email STRING,
    phone STRING,
    country STRING,
    tier STRING,
    row_hash STRING,
    valid_from DATE,
    valid_to DATE,
    is_current BOOLEAN
)
USING ${format};

DROP TABLE IF EXISTS daily_sales;

CREATE TABLE daily_sales (
    category STRING,
    orders BIGINT,
    units BIGINT,
    revenue DECIMAL(18, 2),
    median_line DOUBLE,
    skus ARRAY<STRING>
)
USING ${format}
PARTITIONED BY (sale_date DATE);

-- Events. The producer delivers at least once, so the last copy wins.

CREATE OR REPLACE TEMPORARY VIEW latest_events AS
SELECT * EXCEPT (rn)
FROM (
    SELECT *, row_number() OVER (PARTITION BY event_id ORDER BY received_ms DESC) AS rn
    FROM raw_events
    WHERE event_id IS NOT NULL
)
WHERE rn = 1;

CREATE OR REPLACE TEMPORARY VIEW parsed_events AS
SELECT
    event_id,
    try_cast(user.id AS BIGINT) AS customer_id,
    lower(trim(type)) AS event_type,
    coalesce(
        try_to_timestamp(sent_at, "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"),
        try_to_timestamp(sent_at, 'dd/MMM/yyyy:HH:mm:ss Z'),
        timestamp_millis(received_ms)
    ) AS event_time,
    named_struct(
        'os', CASE WHEN user.agent RLIKE '(?i)iphone|ipad' THEN 'ios'
                   WHEN user.agent LIKE '%Android%' THEN 'android'
                   ELSE 'other' END,
        'major', int(nullif(regexp_extract(user.agent, 'Shop/(\\d+)\\.\\d+', 1), ''))
    ) AS device,
    get_json_object(payload, '$.source.campaign') AS campaign,
    str_to_map(parse_url(url, 'QUERY'), '&', '=') AS params,
    array_sort(array_distinct(transform(filter(tags, t -> t IS NOT NULL AND t != ''), t -> lower(t)))) AS tags,
    payload,
    to_date(event_time) AS event_date
FROM latest_events;

INSERT INTO events
SELECT /*+ REPARTITION(event_date) */ * FROM parsed_events;

DELETE FROM events WHERE array_contains(tags, 'bot') OR event_date > run_date;

-- Customers: a slowly changing dimension of type 2

CREATE OR REPLACE TEMPORARY VIEW clean_customers AS
SELECT
    customer_id,
    initcap(regexp_replace(trim(full_name), '\\s+', ' ')) AS full_name,
    lower(email) AS email,
    regexp_replace(phone, '[^0-9+]', '') AS phone,
    nvl(upper(country), 'ZZ') AS country,
    tier,
    sha2(concat_ws('||', lower(email), upper(country), tier), 256) AS row_hash,
    changed_on
FROM raw_customers;

INSERT INTO dim_customer
SELECT md5(concat(customer_id, '-', date_format(changed_on, 'yyyyMMdd'))), customer_id, full_name, email, phone,
       country, tier, row_hash, changed_on, DATE '9999-12-31', true
FROM clean_customers
WHERE changed_on < trunc(run_date, 'MM');

CREATE OR REPLACE TEMPORARY VIEW customer_updates AS
SELECT * FROM clean_customers WHERE changed_on BETWEEN trunc(run_date, 'MM') AND run_date;

MERGE INTO dim_customer AS d
USING (
    SELECT u.customer_id AS merge_key, u.* FROM customer_updates u
    UNION ALL
    -- No key matches NULL, so a changed customer also gets a new row.
    SELECT NULL AS merge_key, u.*
    FROM customer_updates u
    JOIN dim_customer c ON u.customer_id = c.customer_id AND c.is_current
    WHERE NOT (u.row_hash <=> c.row_hash)
) AS s
ON d.customer_id = s.merge_key AND d.is_current
WHEN MATCHED AND d.row_hash <> s.row_hash THEN
    UPDATE SET d.is_current = false, d.valid_to = date_sub(s.changed_on, 1)
WHEN NOT MATCHED THEN
    INSERT (customer_key, customer_id, full_name, email, phone, country, tier, row_hash, valid_from, valid_to, is_current)
    VALUES (md5(concat(s.customer_id, '-', date_format(s.changed_on, 'yyyyMMdd'))), s.customer_id, s.full_name, s.email,
            s.phone, s.country, s.tier, s.row_hash, s.changed_on, to_date('9999-12-31'), true);

-- Orders

CREATE OR REPLACE TEMPORARY VIEW orders AS
SELECT
    event_id AS order_id, customer_id, event_time, event_date,
    from_json(payload, 'items ARRAY<STRUCT<sku: STRING, qty: INT, price: DECIMAL(10, 2)>>, discount DOUBLE') AS body
FROM events
WHERE event_type = "purchase";

CREATE TABLE order_lines
USING ${format}
PARTITIONED BY (order_month)
AS
SELECT /*+ BROADCAST(p) */
    l.order_id,
    l.pos + 1 AS line_number,
    c.customer_key,
    c.country,
    l.item.sku,
    split(l.item.sku, '-')[0] AS brand,
    coalesce(p.category, 'unknown') AS category,
    l.item.qty,
    l.item.qty * l.item.price AS gross,
    cast(round(l.item.qty * l.item.price * (1 - nvl(l.discount, 0)), 2) AS DECIMAL(12, 2)) AS net,
    l.item.price / l.units AS price_share,
    p.weight_kg * l.item.qty AS weight_kg,
    p.launched,
    l.event_date AS order_date,
    date_format(l.event_time, 'yyyy-MM') AS order_month
FROM (
    SELECT o.order_id, o.customer_id, o.event_time, o.event_date, o.body.discount, pos, item,
           aggregate(o.body.items, 0, (total, i) -> total + i.qty) AS units
    FROM orders o
    LATERAL VIEW posexplode(o.body.items) lines AS pos, item
) l
LEFT JOIN products p ON p.sku = l.item.sku
LEFT JOIN dim_customer c ON c.customer_id = l.customer_id AND l.event_date BETWEEN c.valid_from AND c.valid_to;

CACHE TABLE order_totals AS
SELECT order_id, first(customer_key) AS customer_key, sum(net) AS total FROM order_lines GROUP BY order_id;

SET VAR average_order = (SELECT avg(total) FROM order_totals);

-- Marts

CREATE OR REPLACE TEMPORARY VIEW sales AS
SELECT
    category,
    count(DISTINCT order_id) AS orders,
    sum(qty) AS units,
    sum(gross) AS revenue,
    percentile(net, 0.5) AS median_line,
    sort_array(collect_set(sku)) AS skus,
    order_date AS sale_date
FROM order_lines
GROUP BY ALL;

INSERT OVERWRITE TABLE daily_sales SELECT * FROM sales;

-- Finance wants the last two days net of discounts. The other days must stay.
SET spark.sql.sources.partitionOverwriteMode = dynamic;

INSERT OVERWRITE TABLE daily_sales PARTITION (sale_date)
SELECT 'all', count(DISTINCT order_id), sum(qty), sum(net), percentile(net, 0.5), array(), order_date
FROM order_lines
WHERE order_date >= run_date - INTERVAL 1 DAY
GROUP BY order_date
DISTRIBUTE BY order_date;

RESET spark.sql.sources.partitionOverwriteMode;

CREATE TABLE revenue_by_country USING ${format} AS
SELECT *
FROM (SELECT nvl(country, 'guest') AS country, category, net, qty FROM order_lines)
PIVOT (sum(net) AS net, max(qty) AS most FOR category IN ('books', 'toys', 'home, garden' AS home));

CREATE OR REPLACE TEMPORARY VIEW numbered_events AS
WITH gaps AS (
    SELECT *, (unix_timestamp(event_time) - unix_timestamp(lag(event_time) OVER w)) / 60 AS idle_minutes
    FROM events
    WHERE customer_id IS NOT NULL
    WINDOW w AS (PARTITION BY customer_id ORDER BY event_time, event_id)
)
SELECT *, sum(if(idle_minutes IS NULL OR idle_minutes > session_gap, 1, 0))
          OVER (PARTITION BY customer_id ORDER BY event_time, event_id) AS visit
FROM gaps;

CREATE TABLE visits USING ${format} AS
SELECT
    format_string('%05d-%d', customer_id, visit) AS visit_id,
    min(event_time) AS started,
    date_format(from_utc_timestamp(min(event_time), 'Europe/Berlin'), 'EEE, d MMM yyyy h:mm a') AS local_start,
    date_trunc('WEEK', min(event_time)) AS week,
    dayofweek(min(event_time)) IN (1, 7) AS on_weekend,
    datediff(run_date, min(event_date)) AS days_ago,
    (cast(max(event_time) AS LONG) - cast(min(event_time) AS LONG)) DIV 60 AS minutes,
    count_if(event_type = 'purchase') AS purchases,
    min_by(params['utm_source'], event_time) AS source,
    array_join(transform(array_sort(collect_list(struct(event_time, event_type))), e -> e.event_type), ' > ') AS path,
    to_json(named_struct('os', max(device.os), 'campaign', max(campaign))) AS summary
FROM numbered_events
GROUP BY customer_id, visit;

CREATE OR REPLACE TEMPORARY VIEW event_tags AS
SELECT event_id, customer_id, event_time, explode(tags) AS tag FROM events;

-- Delta takes brackets and spaces in a column's name only with column mapping.
CREATE TABLE tag_report USING ${format} TBLPROPERTIES ('delta.columnMapping.mode' = 'name') AS
SELECT
    upper(t.tag),
    count(*),
    count(DISTINCT t.customer_id),
    round(avg(o.total), 1),
    sum(o.total) / 100,
    max(year(t.event_time)),
    sum(CASE WHEN o.total > 50 THEN 1 ELSE 0 END)
FROM event_tags t
LEFT JOIN order_totals o ON o.order_id = t.event_id
GROUP BY t.tag WITH ROLLUP;

ALTER TABLE dim_customer ADD COLUMNS (is_big_spender BOOLEAN COMMENT 'has an order above the average');

MERGE INTO dim_customer d
USING (SELECT customer_key, max(total) > average_order AS is_big FROM order_totals GROUP BY 1) s
ON d.customer_key = s.customer_key
WHEN MATCHED THEN UPDATE SET is_big_spender = s.is_big
WHEN NOT MATCHED BY SOURCE AND d.is_current THEN UPDATE SET is_big_spender = false;

UPDATE dim_customer
SET email = regexp_replace(email, '^(.).*@', '$1***@'), phone = concat(repeat('*', 4), right(phone, 3))
WHERE NOT is_current;

UNCACHE TABLE order_totals;
UNCACHE TABLE IF EXISTS products;
DROP VIEW IF EXISTS raw_events;
DROP TEMPORARY VARIABLE IF EXISTS average_order;
