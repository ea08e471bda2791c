// Looks at the sample shop as a BI tool does, and prints what it finds.

import java.sql.*;
import java.time.OffsetDateTime;
import java.util.*;

public class Jdbc {
    static void print(String label, ResultSet rows, String... columns) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) {
            for (String column : columns) {
                values.add(rows.getString(column));
            }
        }
        System.out.println(label + ": " + String.join(" ", values));
    }

    public static void main(String[] arguments) throws SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + arguments[0] + "/silt";
        try (Connection db = DriverManager.getConnection(url, "reader", System.getenv("PGPASSWORD"))) {
            DatabaseMetaData catalog = db.getMetaData();
            print("schemas", catalog.getSchemas(null, "hist%"), "TABLE_SCHEM");
            print("tables", catalog.getTables(null, "history", "%", new String[] {"TABLE"}), "TABLE_NAME");
            print("columns", catalog.getColumns(null, "public", "orders", "%"), "COLUMN_NAME", "TYPE_NAME");
            print("primary keys", catalog.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME");
            print("foreign keys", catalog.getImportedKeys(null, "public", "orders"), "FK_NAME");
            print("indexes", catalog.getIndexInfo(null, "public", "orders", false, true), "INDEX_NAME");

            db.setAutoCommit(false);
            db.setReadOnly(true);
            PreparedStatement history =
                db.prepareStatement("SELECT status, amount, _valid_from FROM history.orders WHERE id = ? ORDER BY _position");
            history.setFetchSize(2);
            history.setInt(1, 1001);
            // From its sixth run on, the driver keeps a statement on the server and asks for binary rows.
            for (int run = 0; run < 6; run++) {
                history.executeQuery().close();
            }
            print("history", history.executeQuery(), "status", "amount");

            PreparedStatement past = db.prepareStatement("SELECT status FROM as_of('orders', ?) WHERE id = 1001");
            past.setTimestamp(1, Timestamp.from(OffsetDateTime.parse("2026-03-02T00:00:00Z").toInstant()));
            print("as of a Timestamp", past.executeQuery(), "status");
            past.setObject(1, OffsetDateTime.parse("2026-03-01T10:16:00+01:00"));
            print("as of an OffsetDateTime", past.executeQuery(), "status");
            db.commit();
        }
    }
}
