import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.function.Supplier;

/** Makes the calls of docs/camera.md on the frames in files, and some wrong ones. */
public class Camera {
  /** The planes of a file that Frame.packed() wrote, each at some position of a read-only buffer. */
  static class Image {
    int width, height, rotation;
    ByteBuffer[] planes = new ByteBuffer[3];
    int[] rowStrides = new int[3], pixelStrides = new int[3];

    Image(String name) throws Exception {
      ByteBuffer file = ByteBuffer.wrap(Files.readAllBytes(Paths.get(name)));
      file.order(java.nio.ByteOrder.LITTLE_ENDIAN).getInt();
      width = file.getInt();
      height = file.getInt();
      rotation = file.getInt();
      for (int n = 0; n < 3; n++) {
        byte[] content = new byte[file.getInt()];
        rowStrides[n] = file.getInt();
        pixelStrides[n] = file.getInt();
        file.get(content);
        ByteBuffer plane = ByteBuffer.allocateDirect(n + 1 + content.length);
        planes[n] = plane.position(n + 1).put(content).position(n + 1).asReadOnlyBuffer();
      }
    }
  }

  static void report(String name, Supplier<Object> call) {
    Object outcome;
    try {
      outcome = call.get();
    } catch (RuntimeException error) {
      outcome = error.getClass().getSimpleName() + ": " + error.getMessage();
    }
    System.out.println(name + "\t" + outcome);
  }

  static Object[] yuv(mlflow_export.pets.Model model, Image it, ByteBuffer v, Object[] outputs) {
    model.runYuv(it.planes[0], it.rowStrides[0], it.planes[1], v, it.rowStrides[1],
        it.pixelStrides[1], it.width, it.height, it.rotation, outputs);
    return outputs;
  }

  static Object rgba(mlflow_export.pets.Model model, Image it, int rowStride, int rotation) {
    Object[] outputs = {new float[model.labels().size()], new long[1]};
    model.runRgba(it.planes[0], rowStride, it.pixelStrides[0], it.width, it.height, rotation, outputs);
    return Arrays.deepToString(outputs);
  }

  static long allocated() {
    return ((com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean())
        .getCurrentThreadAllocatedBytes();
  }

  public static void main(String[] arguments) throws Exception {
    Image yuv = new Image("yuv"), rgba = new Image("rgba");
    ByteBuffer v = yuv.planes[2];
    mlflow_export.pets.Model pets = mlflow_export.pets.Model.open(2);
    Object[] outputs = {new float[pets.labels().size()], new long[1]};
    report("short plane", () -> yuv(pets, yuv, v.duplicate().limit(v.limit() - 1), outputs));
    report("empty plane", () -> yuv(pets, yuv, ByteBuffer.allocateDirect(0), outputs));
    report("heap plane", () -> yuv(pets, yuv, ByteBuffer.allocate(v.remaining()), outputs));
    report("null plane", () -> yuv(pets, yuv, null, outputs));
    report("no outputs", () -> yuv(pets, yuv, v, null));
    report("short output", () -> yuv(pets, yuv, v, new Object[] {new float[1], new long[1]}));
    report("short stride", () -> rgba(pets, rgba, rgba.width, rgba.rotation));
    report("rotation", () -> rgba(pets, rgba, rgba.rowStrides[0], 45));
    report("no region", () -> pets.region(0, 1, 0));
    report("yuv", () -> Arrays.deepToString(yuv(pets, yuv, v, outputs)));
    report("rgba", () -> rgba(pets, rgba, rgba.rowStrides[0], rgba.rotation));
    report("label", () -> pets.labels().get((int) ((long[]) outputs[1])[0]));
    report("region", () -> Arrays.toString(pets.region(yuv.width, yuv.height, yuv.rotation)));

    Object[] direct = pets.outputs().stream().map(own -> own.allocate()).toArray();
    long before = allocated();
    for (int n = 0; n < 1000; n++) {
      yuv(pets, yuv, v, direct);
    }
    long bytes = allocated() - before;
    report("bytes for each frame", () -> bytes / 1000);
    pets.close();
    report("closed", () -> yuv(pets, yuv, v, outputs));

    try (mlflow_export.shapes.Model model = mlflow_export.shapes.Model.open()) {
      int most = model.outputs().get(1).size();
      Object[] found = {new float[4 * most], new float[most], new long[most], new long[1]};
      model.runYuv(yuv.planes[0], yuv.rowStrides[0], yuv.planes[1], v, yuv.rowStrides[1],
          yuv.pixelStrides[1], yuv.width, yuv.height, yuv.rotation, found);
      report("boxes", () -> Arrays.deepToString(found));
      report("other format", () -> {
        model.runRgba(rgba.planes[0], 4, 4, 1, 1, 0, found);
        return null;
      });
    }
  }
}
