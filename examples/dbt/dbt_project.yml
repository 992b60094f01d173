name: shop
profile: shop

# Choose the tables' format with --vars 'format: delta'.
seeds:
  +file_format: "{{ var('format', 'iceberg') }}"
models:
  +file_format: "{{ var('format', 'iceberg') }}"
snapshots:
  +file_format: "{{ var('format', 'iceberg') }}"

flags:
  send_anonymous_usage_stats: false
