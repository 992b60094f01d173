<!-- What the Unity Catalog server needs. It has a class path of its own, since its libraries clash with Spark's. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>nunatak</groupId>
  <artifactId>interop-unity</artifactId>
  <version>0</version>
  <properties>
    <!-- Some mirrors lack the version that the server asks for. -->
    <armeria.version>1.35.0</armeria.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>io.unitycatalog</groupId>
      <artifactId>unitycatalog-server</artifactId>
      <version>0.8.0</version>
    </dependency>
    <dependency>
      <groupId>com.linecorp.armeria</groupId>
      <artifactId>armeria</artifactId>
      <version>${armeria.version}</version>
    </dependency>
    <dependency>
      <groupId>com.linecorp.armeria</groupId>
      <artifactId>armeria-prometheus1</artifactId>
      <version>${armeria.version}</version>
    </dependency>
  </dependencies>
</project>
