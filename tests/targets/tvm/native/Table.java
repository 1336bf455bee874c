import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Base64;
import java.util.Scanner;
import mlflow_export.table.Model;

/** For each line of a number and two strings (Base64 of UTF-16, or -), prints what came of it. */
public class Table {
  static String text(String field) {
    if (field.equals("-")) {
      return null;
    }
    return ByteBuffer.wrap(Base64.getDecoder().decode(field)).asCharBuffer().toString();
  }

  static void report(Model model, Object bill, Object texts) {
    String[] label = new String[1];
    double[] shares = new double[2];
    String outcome;
    try {
      model.run(new Object[] {bill, texts}, new Object[] {label, shares});
      outcome = label[0] + "|" + shares[1];
    } catch (IllegalArgumentException error) {
      outcome = error.getMessage();
    }
    System.out.println(Base64.getEncoder().encodeToString(outcome.getBytes(StandardCharsets.UTF_8)));
  }

  /** Rows that are answered one by one must get the same answers together. */
  static void compareWithBatch(Model model) {
    double[] bills = {-1, 0.5, 2};
    String[] texts = {"gold", "a", null, "unseen", "free", null}, labels = new String[3];
    double[] shares = new double[6];
    model.runBatch(3, new Object[] {bills, texts}, new Object[] {labels, shares});
    for (int row = 0; row < 3; row++) {
      String[] label = new String[1];
      double[] own = new double[2];
      Object[] inputs = {new double[] {bills[row]}, Arrays.copyOfRange(texts, 2 * row, 2 * row + 2)};
      model.run(inputs, new Object[] {label, own});
      if (!label[0].equals(labels[row]) || own[1] != shares[2 * row + 1]) {
        throw new AssertionError(row);
      }
    }
  }

  public static void main(String[] arguments) {
    try (Model model = Model.open();
        Scanner lines = new Scanner(System.in)) {
      if (!model.inputs().get(1).columns().equals(Arrays.asList("plan", "city"))) {
        throw new AssertionError(model.inputs().get(1).columns());
      }
      compareWithBatch(model);
      while (lines.hasNextLine()) {
        String[] fields = lines.nextLine().split(",", -1);
        double[] bill = {Double.parseDouble(fields[0])};
        report(model, bill, new String[] {text(fields[1]), text(fields[2])});
      }
      report(model, new double[1], new String[1]);
      report(model, new double[1], ByteBuffer.allocateDirect(16));
      report(model, new String[1], new String[2]);
    }
  }
}
