import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Base64;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import mlflow_export.pet_net_v2.Model;

/** An app with two models' AARs. For each case it prints a name, a tab, and what came of it. */
public class App {
  static final PrintStream OUT = System.out;

  static void report(String name, Callable<Object> action) {
    String outcome;
    try {
      outcome = Arrays.deepToString(new Object[] {action.call()});
    } catch (Exception error) {
      outcome = error.getClass().getSimpleName() + ": " + error.getMessage();
    }
    OUT.println(name + "\t" + outcome);
  }

  static ByteBuffer direct(int bytes) {
    return ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder());
  }

  static float[] floats(FloatBuffer buffer) {
    float[] values = new float[buffer.remaining()];
    buffer.get(values);
    return values;
  }

  static Object run(Model model, Object input, Object output) {
    model.run(new Object[] {input}, new Object[] {output});
    return output;
  }

  public static void main(String[] arguments) throws Exception {
    byte[] raw = Files.readAllBytes(Paths.get(arguments[0]));
    float[] image = floats(ByteBuffer.wrap(raw).order(ByteOrder.nativeOrder()).asFloatBuffer());
    try (Model model = Model.open()) {
      describe(model);
      use(model, image);
      misuse(model, image);
      useAnotherModel();
    }
    closeWhileRunning(image);
  }

  static void describe(Model model) {
    Model.Tensor input = model.inputs().get(0);
    report("input", () -> new Object[] {input.name(), input.type(), input.shape(), input.size()});
    byte[] labels = String.join("|", model.labels()).getBytes(StandardCharsets.UTF_8);
    report("labels", () -> Base64.getEncoder().encodeToString(labels));
  }

  static void use(Model model, float[] image) {
    report("arrays", () -> model.run(image));
    report("byte buffers", () -> {
      ByteBuffer input = model.inputs().get(0).allocate();
      ByteBuffer output = model.outputs().get(0).allocate();
      input.asFloatBuffer().put(image);
      run(model, input.asReadOnlyBuffer().order(ByteOrder.nativeOrder()), output);
      return floats(output.asFloatBuffer());
    });
    report("float buffers at a position", () -> {
      FloatBuffer input = direct(4 * (image.length + 3)).asFloatBuffer();
      FloatBuffer output = direct(4 * 6).asFloatBuffer();
      input.put(new float[3]).put(image).position(3);
      output.position(1);
      run(model, input, output);
      return floats(output);
    });
  }

  static void misuse(Model model, float[] image) {
    int bytes = 4 * image.length;
    float[] scores = new float[5];
    report("short array", () -> model.run(new float[3]));
    report("long output", () -> run(model, image, new float[6]));
    report("null array", () -> model.run(null));
    report("wrong array type", () -> run(model, new double[image.length], scores));
    report("wrong buffer type", () -> run(model, direct(bytes).asIntBuffer(), scores));
    report("short buffer", () -> run(model, direct(bytes - 4), scores));
    report("heap buffer", () -> run(model, FloatBuffer.wrap(image), scores));
    report("big-endian buffer", () -> run(model, ByteBuffer.allocateDirect(bytes), scores));
    report("misaligned buffer", () -> run(model, direct(bytes + 1).position(1), scores));
    report("read-only output", () -> run(model, image, direct(20).asFloatBuffer().asReadOnlyBuffer()));
    report("overlap", () -> {
      FloatBuffer input = direct(bytes).asFloatBuffer();
      return run(model, input, input.duplicate().position(image.length - 5));
    });
    report("no inputs", () -> {
      model.run(new Object[0], new Object[] {scores});
      return scores;
    });
    report("negative threads", () -> Model.open(-1));
    report("after misuse", () -> model.run(image));
  }

  static void useAnotherModel() {
    try (mlflow_export.mixed.Model model = mlflow_export.mixed.Model.open(2)) {
      long[] ids = {0, 1, 2, 6, 5, 4};
      Object[] inputs = {ids, new double[] {1.5, -3}, new boolean[] {true, false}, new byte[] {7, -1}};
      Object[] outputs = {new float[24], new double[2], new boolean[2], new int[2]};
      Callable<Object> run = () -> {
        model.run(inputs, outputs);
        return outputs;
      };
      report("another model", run);
      for (int rows : new int[] {3, 0, 1}) {
        report(rows + " rows", () -> {
          long[] many = Arrays.copyOf(new long[] {0, 1, 2, 6, 5, 4, 3, 3, 3}, 3 * rows);
          double[] gain = Arrays.copyOf(new double[] {1.5, -3, 4}, rows);
          FloatBuffer vectors = direct(48 * rows).asFloatBuffer();
          Object[] filled = {vectors, new double[rows], new boolean[rows], new int[rows]};
          model.runBatch(rows, new Object[] {many, gain, new boolean[rows], new byte[rows]}, filled);
          return new Object[] {floats(vectors), filled[1]};
        });
      }
      for (int rows : new int[] {3, -1, Integer.MAX_VALUE}) {
        report("two rows as " + rows, () -> {
          model.runBatch(rows, inputs, outputs);
          return outputs;
        });
      }
      report("shortcut", () -> model.run(new float[6]));
      ids[0] = 1L << 40;
      report("bad index", run);
    }
  }

  static void closeWhileRunning(float[] image) throws Exception {
    Model model = Model.open(2);
    CountDownLatch running = new CountDownLatch(100);
    FutureTask<Object> loop = new FutureTask<>(() -> {
      while (true) {
        model.run(image);
        running.countDown();
      }
    });
    new Thread(loop).start();
    running.await();
    model.close();
    model.close();
    report("closed while running", loop::get);
    report("after close", () -> model.run(image));
  }
}
