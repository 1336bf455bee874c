import java.util.Arrays;
import mlflow_export.selector.Model;

/** Selects two rows, and then more than the bound. */
public class Counts {
  public static void main(String[] arguments) {
    float[] x = new float[24], kept = new float[18];
    int[] count = new int[1];
    Object[] inputs = {x}, outputs = {kept, new float[1], new long[27], count, new int[1]};
    try (Model model = Model.open()) {
      Arrays.fill(x, 6, 10, 1);
      model.run(inputs, outputs);
      String first = Arrays.toString(Arrays.copyOf(kept, 5));
      System.out.println(model.outputs().get(3).name() + " " + count[0] + " " + first);
      Arrays.fill(x, 1);
      model.run(inputs, outputs);
    } catch (IllegalArgumentException error) {
      System.out.println(error.getMessage());
    }
  }
}
