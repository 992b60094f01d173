import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.TryEval;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.types.StructField;
import scala.jdk.javaapi.CollectionConverters;

/** Reads a statement from each line, as a JSON string, and prints a line with its rows or its error. */
public class Judge {
    public static void main(String[] arguments) throws Exception {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        SparkSession spark = SparkSession.builder().getOrCreate();
        // With this, a row that fails gives NULL, and the other rows need no statement of their own.
        spark.sessionState().functionRegistry()
                .createOrReplaceTempFunction("attempt", inputs -> new TryEval(inputs.head()), "scala_udf");
        ObjectMapper json = new ObjectMapper();
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            answers.println(json.writeValueAsString(answer(spark, json.readValue(line, String.class))));
        }
        spark.stop();
        System.exit(0);
    }

    static Object answer(SparkSession spark, String statement) {
        boolean analyzed = false;
        try {
            QueryExecution query = spark.sql(statement).queryExecution();
            analyzed = true;
            // The optimizer works out a plain SELECT from VALUES by itself, which saves a job.
            List<InternalRow> rows = query.optimizedPlan() instanceof LocalRelation local
                    ? CollectionConverters.asJava(local.data())
                    : Arrays.asList(query.executedPlan().executeCollect());
            StructField[] fields = query.analyzed().schema().fields();
            List<List<String>> texts = new ArrayList<>();
            for (InternalRow row : rows) {
                List<String> own = new ArrayList<>();
                for (int at = 0; at < fields.length; at++) {
                    own.add(row.isNullAt(at) ? null : row.get(at, fields[at].dataType()).toString());
                }
                texts.add(own);
            }
            return texts;
        } catch (Throwable error) {
            String message = error.getMessage() == null ? error.toString() : error.getMessage();
            return Map.of("error", message.lines().findFirst().orElse(""), "analyzed", analyzed);
        }
    }
}
