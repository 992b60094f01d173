{{ config(materialized='incremental', incremental_strategy='insert_overwrite', partition_by='day') }}

-- Each run replaces the days from the last one on.
select count(*) as orders, day from {{ ref('orders') }}
{% if is_incremental() %} where day >= (select max(day) from {{ this }}) {% endif %}
group by day
