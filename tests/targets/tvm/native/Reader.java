import java.util.Arrays;
import java.util.concurrent.Callable;
import mlflow_export.reader.Model;
import mlflow_export.reader.Tokens;

/** Prints a line for each case. An argument is a text's UTF-16 units in hexadecimal. */
public class Reader {
  static void report(String name, Callable<Object> action) {
    try {
      System.out.println(name + "\t" + action.call());
    } catch (Exception error) {
      System.out.println(name + "\t" + error);
    }
  }

  static String fields(Tokens t) {
    int[][] rows = new int[t.size()][];
    for (int i = 0; i < rows.length; i++) {
      rows[i] = new int[] {t.id(i), t.type(i), t.sequence(i), t.word(i), t.start(i), t.end(i)};
    }
    return Arrays.deepToString(rows);
  }

  public static void main(String[] arguments) {
    Model model = Model.open(1);
    for (String units : arguments) {
      StringBuilder text = new StringBuilder();
      for (int at = 0; at < units.length(); at += 4) {
        text.append((char) Integer.parseInt(units.substring(at, at + 4), 16));
      }
      report(units, () -> fields(model.tokenize(text.toString(), text.toString())));
    }
    report("most", () -> model.maxTokens());
    report("one", () -> Arrays.toString(model.runText("Good film")));
    report("pair", () -> {
      float[] scores = new float[3];
      int size = model.runText("Good film", "a b", new Object[] {new long[1], scores}).size();
      return "[" + size + ", " + Arrays.toString(scores) + "]";
    });
    report("too long", () -> model.runText("a ".repeat(11)));
    report("huge", () -> model.tokenize("a".repeat(1000001)));
    report("half a pair", () -> model.runText("a\ud83d"));
    report("null", () -> model.runText(null));
    report("no such token", () -> model.tokenize("").id(2));
    model.close();
    report("closed", () -> model.runText("a"));
  }
}
