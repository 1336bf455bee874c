package mlflow_export.template;

import java.nio.ByteBuffer;
import java.util.Arrays;

/** The frame that a model is running on, as jni_frames.h reads it. It serves for every frame. */
final class Frame {
  // frame.h has the same values.
  static final int RGBA = 1;
  static final int YUV = 2;
  static final int INVALID = 10;
  static final int TOO_SHORT = 11;

  static final String LIMITS = "Its sides must be from 1 to 32768, and its rotation 0, 90, 180 or 270.";

  final ByteBuffer[] planes = new ByteBuffer[3];
  /** The format, width, height and rotation; then each plane's position, size and two strides. */
  final int[] numbers = new int[16];

  void setSize(int format, int width, int height, int rotation) {
    put(0, format, width, height, rotation);
  }

  void setPlane(int index, ByteBuffer plane, int rowStride, int pixelStride) {
    if (plane == null || !plane.isDirect()) {
      throw new IllegalArgumentException(
          "The " + nameOf(index) + " plane is not a direct buffer. Pass the camera's own, or one"
              + " from ByteBuffer.allocateDirect().");
    }
    // Read once: the range that is checked is the range that is used, whatever other threads do.
    int position = plane.position();
    planes[index] = plane;
    put(index + 1, position, Math.max(plane.limit() - position, 0), rowStride, pixelStride);
  }

  /** The camera takes its buffers back. */
  void release() {
    Arrays.fill(planes, null);
  }

  IllegalArgumentException refuse(int status) {
    StringBuilder text = new StringBuilder("A frame of " + numbers[1] + " x " + numbers[2]);
    text.append(" with rotation ").append(numbers[3]).append(" cannot be read. ");
    if (status == TOO_SHORT) {
      text.append("A plane ends before its last pixel; it counts from its position to its limit.");
    } else {
      text.append(LIMITS).append(" Strides, in bytes, must leave room for a row and a pixel.");
    }
    for (int n = 0; n < (numbers[0] == YUV ? 3 : 1); n++) {
      text.append(" The ").append(nameOf(n)).append(" plane has ").append(numbers[4 * n + 5]);
      text.append(" bytes, row stride ").append(numbers[4 * n + 6]);
      text.append(" and pixel stride ").append(numbers[4 * n + 7]).append('.');
    }
    return new IllegalArgumentException(text.toString());
  }

  private void put(int row, int first, int second, int third, int fourth) {
    numbers[4 * row] = first;
    numbers[4 * row + 1] = second;
    numbers[4 * row + 2] = third;
    numbers[4 * row + 3] = fourth;
  }

  private String nameOf(int index) {
    return numbers[0] == YUV ? "YUV".substring(index, index + 1) : "RGBA";
  }
}
