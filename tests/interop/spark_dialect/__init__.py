"""What the tests of the Spark dialect need. Spark itself is the judge."""
