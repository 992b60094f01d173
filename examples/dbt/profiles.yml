# The address and the token come from the variable SPARK_REMOTE. dbt asks for a host, and doesn't use it.
shop:
  target: nunatak
  outputs:
    nunatak:
      type: spark
      method: session
      host: unused
      schema: "{{ env_var('SHOP_SCHEMA', 'shop') }}"
