import java.sql.*;
import java.util.*;

/** Lists, queries, binds and loads through Arrow's JDBC driver. Takes a URL and a token, and prints what it finds. */
public class FlightJdbc {
    static void print(String title, ResultSet rows, String... columns) throws SQLException {
        List<String> found = new ArrayList<>();
        while (rows.next()) {
            for (String column : columns) found.add(rows.getString(column));
        }
        System.out.println(title + " " + found);
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection link = DriverManager.getConnection(arguments[0], "anyone", arguments[1]);
                Statement statement = link.createStatement()) {
            statement.executeUpdate("CREATE NAMESPACE jdbc");
            statement.executeUpdate("CREATE TABLE jdbc.people (id BIGINT, name STRING)");
            try (PreparedStatement insert = link.prepareStatement("INSERT INTO jdbc.people VALUES (?, ?)")) {
                for (int id = 1; id <= 3; id++) {
                    insert.setLong(1, id);
                    insert.setString(2, "it's " + id);
                    insert.addBatch();
                }
                insert.executeBatch();
            }
            statement.execute("BEGIN");
            System.out.println("deleted " + statement.executeUpdate("DELETE FROM jdbc.people WHERE id < 3"));
            statement.execute("ROLLBACK");
            try (PreparedStatement query = link.prepareStatement("SELECT * FROM jdbc.people WHERE id >= ? ORDER BY id")) {
                query.setLong(1, 2);
                print("rows", query.executeQuery(), "id", "name");
            }
            DatabaseMetaData about = link.getMetaData();
            System.out.println("product " + about.getDatabaseProductName());
            print("catalogs", about.getCatalogs(), "TABLE_CAT");
            print("schemas", about.getSchemas("main", "jd%"), "TABLE_SCHEM");
            print("tables", about.getTables(null, "jdbc", "%", null), "TABLE_NAME", "TABLE_TYPE");
            print("columns", about.getColumns(null, "jdbc", "people", "%"), "COLUMN_NAME", "TYPE_NAME");
            print("keys", about.getPrimaryKeys(null, "jdbc", "people"), "COLUMN_NAME");
        }
    }
}
