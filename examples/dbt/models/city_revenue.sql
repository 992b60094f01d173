{{ config(materialized='table') }}

select city, sum(amount) as revenue from {{ ref('paid_orders') }} group by city
