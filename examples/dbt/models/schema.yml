models:
  - name: order_status
    description: The newest status of each order.
    columns:
      - name: id
        data_tests: [unique, not_null]
