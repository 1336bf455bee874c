// After a change here, rebuild the class files beside this one:
//     javac --release 8 -g:source,lines -d . *.java
// At export, the package and the library's name are replaced in them.
package mlflow_export.template;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** A compiled model. Calls from several threads take turns; open several to run side by side. */
public final class Model implements AutoCloseable {
  private static final int INDEX_OUT_OF_RANGE = 2;
  private static final int PAST_BOUND = 7;
  // The library says why for these, and for those between them.
  private static final int REJECTED = 3;
  private static final int NO_MEMORY = 6;
  // jni.c has the same values. The low bits of such a status hold the index of the buffer.
  private static final int MISALIGNED = 1 << 24;
  private static final int OVERLAPPING = 2 << 24;
  private static final int INDEX_MASK = (1 << 24) - 1;
  // In place of a number of rows: the shapes that the model was compiled for.
  private static final int AS_COMPILED = -1;

  private static final List<Tensor> INPUTS;
  private static final List<Tensor> OUTPUTS;
  private static final List<String> LABELS;
  private static final boolean HAS_ROWS;
  private static final int FRAME_FORMATS;
  private static final int MAX_TOKENS;
  private static final int PAD_ID;

  static {
    System.loadLibrary("@library@");
    ByteBuffer description = ByteBuffer.wrap(nativeDescribe());
    INPUTS = readTensors(description, "Input");
    OUTPUTS = readTensors(description, "Output");
    LABELS = readStrings(description);
    HAS_ROWS = description.getInt() > 0;
    FRAME_FORMATS = description.getInt();
    MAX_TOKENS = description.getInt();
    PAD_ID = description.getInt();
  }

  // Arrays are copied through these. Pinning them would hold up the collector for a whole run.
  private final ByteBuffer[] copies = new ByteBuffer[INPUTS.size() + OUTPUTS.size()];
  // What a run passes on: direct buffers and their positions in bytes, and the outputs as given.
  private final Buffer[] buffers = new Buffer[copies.length];
  private final long[] offsets = new long[copies.length];
  private final Object[] targets = new Object[OUTPUTS.size()];
  private final Frame frame = new Frame();
  private long handle;

  private Model(int threads) {
    handle = nativeCreate(threads);
    if (handle == 0) {
      throw new OutOfMemoryError("There is not enough memory for the model's working space.");
    }
  }

  /** Opens the model, with a number of threads that suits the device. */
  public static Model open() {
    return open(0);
  }

  /** Opens the model, to run on this many threads; 0 chooses. */
  public static Model open(int threads) {
    if (threads < 0) {
      throw new IllegalArgumentException("threads is " + threads + ", and must be 0 or more.");
    }
    return new Model(threads);
  }

  public List<Tensor> inputs() {
    return INPUTS;
  }

  public List<Tensor> outputs() {
    return OUTPUTS;
  }

  /** The names of the classes, by index; empty if the export has none. */
  public List<String> labels() {
    return LABELS;
  }

  /** Runs a model that has one float32 input and one float32 output. */
  public float[] run(float[] input) {
    if (INPUTS.size() != 1 || OUTPUTS.size() != 1 || !OUTPUTS.get(0).type().equals("float32")) {
      throw new IllegalArgumentException(
          "This model maps " + INPUTS + " to " + OUTPUTS + ". Call run(inputs, outputs).");
    }
    float[] output = new float[OUTPUTS.get(0).size()];
    run(new Object[] {input}, new Object[] {output});
    return output;
  }

  /**
   * Reads the inputs and fills the outputs. Each is a flat array of the tensor's type, or a direct
   * buffer in native byte order with exactly the tensor's size remaining. Positions do not move.
   * An input of strings is a String[], with null for a missing one. An output of labels may be one.
   *
   * @throws IllegalArgumentException also for a row that the model has no answer for
   */
  public void run(Object[] inputs, Object[] outputs) {
    answer(AS_COMPILED, inputs, outputs);
  }

  /**
   * As {@link #run(Object[], Object[])}, for any number of rows: each tensor's first axis is `rows`.
   *
   * @throws UnsupportedOperationException if the model's rows are not independent
   */
  public void runBatch(int rows, Object[] inputs, Object[] outputs) {
    if (!HAS_ROWS) {
      throw new UnsupportedOperationException(
          "This model's inputs and outputs are not independent rows. Call run(inputs, outputs).");
    } else if (rows < 0) {
      throw new IllegalArgumentException("rows is " + rows + ", and must be 0 or more.");
    }
    answer(rows, inputs, outputs);
  }

  /** The most tokens that runText answers, special ones included; 0 if the model takes no text. */
  public int maxTokens() {
    return MAX_TOKENS;
  }

  public Tokens tokenize(String text) {
    return tokenize(text, null);
  }

  /**
   * The tokens that the source model reads, which may be more than {@link #maxTokens()}.
   *
   * @param pair the second text, or null
   * @throws UnsupportedOperationException if the library has no tokenizer
   */
  public Tokens tokenize(String text, String pair) {
    if (MAX_TOKENS == 0) {
      throw new UnsupportedOperationException(
          "This model's library has no tokenizer. Call run(inputs, outputs).");
    } else if (text == null) {
      throw new IllegalArgumentException("text is null.");
    }
    return new Tokens(nativeTokenize(text, pair));
  }

  public float[] runText(String text) {
    return runText(text, null);
  }

  /** Returns the first float32 output for a text or a pair: probabilities, say, or an embedding. */
  public float[] runText(String text, String pair) {
    Object[] outputs = new Object[OUTPUTS.size()];
    float[] first = null;
    for (int i = 0; i < outputs.length; i++) {
      Tensor output = OUTPUTS.get(i);
      int count = output.sizeFor(HAS_ROWS ? 1 : AS_COMPILED);
      outputs[i] = java.lang.reflect.Array.newInstance(output.arrayClass.getComponentType(), count);
      if (first == null && outputs[i] instanceof float[]) {
        first = (float[]) outputs[i];
      }
    }
    runText(text, pair, outputs);
    return first;
  }

  /**
   * Fills one row of each output for a text or a pair, and returns the tokens that the model read.
   *
   * @throws IllegalArgumentException also for more than {@link #maxTokens()} tokens
   */
  public Tokens runText(String text, String pair, Object[] outputs) {
    Tokens tokens = tokenize(text, pair);
    if (tokens.size() > MAX_TOKENS) {
      throw new IllegalArgumentException(
          "The text has " + tokens.size() + " tokens, and this export takes " + MAX_TOKENS
              + ". Shorten it: tokenize() gives each token's place.");
    }
    answer(HAS_ROWS ? 1 : AS_COMPILED, tokens.asInputs(INPUTS, PAD_ID), outputs);
    return tokens;
  }

  /**
   * Runs on a frame of RGBA_8888, which is turned upright and resized as in training. The pixels are
   * read in place, from the direct buffer's position on. Strides are in bytes. The outputs are as
   * for {@link #run(Object[], Object[])}, with a detector's boxes in the upright frame's pixels.
   *
   * @param rotation the clockwise turn that makes the frame upright: 0, 90, 180 or 270
   * @throws UnsupportedOperationException if the export's android.frames lacks rgba
   */
  public synchronized void runRgba(
      ByteBuffer pixels, int rowStride, int pixelStride,
      int width, int height, int rotation, Object[] outputs) {
    requireFrames(Frame.RGBA, "rgba");
    frame.setSize(Frame.RGBA, width, height, rotation);
    frame.setPlane(0, pixels, rowStride, pixelStride);
    answerFrame(outputs);
  }

  /** As {@link #runRgba}, for the planes of YUV_420_888, of which U and V have the same strides. */
  public synchronized void runYuv(
      ByteBuffer y, int yRowStride, ByteBuffer u, ByteBuffer v, int uvRowStride, int uvPixelStride,
      int width, int height, int rotation, Object[] outputs) {
    requireFrames(Frame.YUV, "yuv");
    frame.setSize(Frame.YUV, width, height, rotation);
    frame.setPlane(0, y, yRowStride, 1);
    frame.setPlane(1, u, uvRowStride, uvPixelStride);
    frame.setPlane(2, v, uvRowStride, uvPixelStride);
    answerFrame(outputs);
  }

  /**
   * The left, top, right and bottom of what the model sees of such a frame, and so of its mask or
   * map, in the upright frame's pixels. Padding reaches past the frame.
   */
  public float[] region(int width, int height, int rotation) {
    requireFrames(Frame.RGBA | Frame.YUV, "rgba,yuv");
    float[] region = new float[4];
    if (nativeRegion(width, height, rotation, region) != 0) {
      throw new IllegalArgumentException("There is no such frame. " + Frame.LIMITS);
    }
    return region;
  }

  private static void requireFrames(int formats, String option) {
    if ((FRAME_FORMATS & formats) == 0) {
      throw new UnsupportedOperationException(
          "This model's library takes no such frames. Export it with android.frames=" + option + ".");
    }
  }

  private void answerFrame(Object[] outputs) {
    try {
      requireOpen();
      if (outputs == null || outputs.length != OUTPUTS.size()) {
        throw new IllegalArgumentException("Pass one array or buffer for each of " + OUTPUTS + ".");
      }
      bindOutputs(AS_COMPILED, outputs);
      int status = nativeRunFrame(handle, frame.planes, frame.numbers, buffers, offsets);
      if (status == Frame.INVALID || status == Frame.TOO_SHORT) {
        throw frame.refuse(status);
      } else if (status == NO_MEMORY) {
        throw new OutOfMemoryError("There is not enough memory to resize the frame.");
      }
      checkStatus(status);
      fillArrays();
    } finally {
      release();
    }
  }

  private synchronized void answer(int rows, Object[] inputs, Object[] outputs) {
    requireOpen();
    if (inputs == null
        || outputs == null
        || inputs.length != INPUTS.size()
        || outputs.length != OUTPUTS.size()) {
      throw new IllegalArgumentException(
          "Pass one array or buffer for each of " + INPUTS + " and for each of " + OUTPUTS + ".");
    }
    try {
      for (int i = 0; i < inputs.length; i++) {
        bind(i, rows, inputs[i]);
      }
      bindOutputs(rows, outputs);
      if (rows != 0) {
        checkStatus(nativeRun(handle, rows, buffers, offsets));
      }
      fillArrays();
    } finally {
      release();
    }
  }

  private void requireOpen() {
    if (handle == 0) {
      throw new IllegalStateException("This model is closed. Open another.");
    }
  }

  /** Checks the value for the tensor with this index, and sets its buffer and offset. */
  private void bind(int i, int rows, Object value) {
    int count = tensor(i).sizeFor(rows);
    boolean isOutput = i >= INPUTS.size();
    if (value instanceof Buffer) {
      buffers[i] = (Buffer) value;
      offsets[i] = tensor(i).offsetOf(buffers[i], count, isOutput);
      return;
    }
    tensor(i).checkArray(value, count);
    offsets[i] = 0;
    if (tensor(i).holdsStrings()) {
      buffers[i] = copies[i] = encode(((String[]) value).clone(), copies[i]);
      return;
    }
    if (copies[i] == null || copies[i].capacity() < tensor(i).bytesOf(count)) {
      copies[i] = tensor(i).allocate(count);
    }
    buffers[i] = copies[i];
    if (!isOutput) {
      copyIn(value, copies[i]);
    }
  }

  private void bindOutputs(int rows, Object[] outputs) {
    System.arraycopy(outputs, 0, targets, 0, targets.length);
    for (int n = 0; n < targets.length; n++) {
      bind(INPUTS.size() + n, rows, targets[n]);
    }
  }

  private void fillArrays() {
    for (int n = 0; n < targets.length; n++) {
      ByteBuffer copy = copies[INPUTS.size() + n];
      if (targets[n] instanceof String[]) {
        OUTPUTS.get(n).name(copy, (String[]) targets[n]);
      } else if (!(targets[n] instanceof Buffer)) {
        copyOut(copy, targets[n]);
      }
    }
  }

  /** Nothing of the caller's is kept after a run. */
  private void release() {
    Arrays.fill(buffers, null);
    Arrays.fill(targets, null);
    frame.release();
  }

  /** Frees the model's threads and memory, once a run in progress has ended. A repeat is fine. */
  @Override
  public synchronized void close() {
    nativeDestroy(handle);
    handle = 0;
    Arrays.fill(copies, null);
  }

  // Android has Cleaner only from API 33.
  @Override
  @SuppressWarnings({"deprecation", "removal"})
  protected void finalize() {
    close();
  }

  private static Tensor tensor(int index) {
    return index < INPUTS.size() ? INPUTS.get(index) : OUTPUTS.get(index - INPUTS.size());
  }

  private void checkStatus(int status) {
    int kind = status & ~INDEX_MASK;
    if (kind == MISALIGNED) {
      throw tensor(status & INDEX_MASK).refuse("starts at an address not aligned for its type");
    } else if (kind == OVERLAPPING) {
      throw tensor(status & INDEX_MASK).refuse("shares memory with another buffer");
    } else if (status == INDEX_OUT_OF_RANGE) {
      throw new IllegalArgumentException("An index in an input, such as a token id, is out of range.");
    } else if (status == PAST_BOUND) {
      throw new IllegalArgumentException("A size that depends on the input is past the option `bound`.");
    } else if (status == NO_MEMORY) {
      throw new OutOfMemoryError("There is not enough memory for a string.");
    } else if (status >= REJECTED && status < NO_MEMORY) {
      int[] row = new int[1];
      String reason = new String(nativeReason(handle, row), StandardCharsets.UTF_8);
      throw new IllegalArgumentException("Row " + row[0] + " cannot be answered. " + reason);
    } else if (status != 0) {
      throw new IllegalStateException("The model's library failed to run.");
    }
  }

  /** Lays strings out as jni.c reads them, in modified UTF-8, in `buffer` if it is large enough. */
  private static ByteBuffer encode(String[] texts, ByteBuffer buffer) {
    long most = 8L * texts.length;
    for (String text : texts) {
      most += text == null ? 0 : 3L * text.length() + 1;
    }
    if (most > Integer.MAX_VALUE / 2) {
      throw new IllegalArgumentException("The strings of an input take over 1 GB.");
    } else if (buffer == null || buffer.capacity() < most) {
      buffer = ByteBuffer.allocateDirect(2 * (int) most).order(ByteOrder.nativeOrder());
    }
    int end = 8 * texts.length;
    for (int n = 0; n < texts.length; n++) {
      buffer.putLong(8 * n, texts[n] == null ? 0 : end);
      if (texts[n] != null) {
        end = encode(texts[n], buffer, end);
      }
    }
    return buffer;
  }

  private static int encode(String text, ByteBuffer buffer, int end) {
    for (int i = 0; i < text.length(); i++) {
      char c = text.charAt(i);
      if (c != 0 && c < 0x80) {
        buffer.put(end++, (byte) c);
        continue;
      } else if (c < 0x800) {
        buffer.put(end++, (byte) (0xc0 | c >> 6));
      } else {
        buffer.put(end++, (byte) (0xe0 | c >> 12));
        buffer.put(end++, (byte) (0x80 | c >> 6 & 0x3f));
      }
      buffer.put(end++, (byte) (0x80 | c & 0x3f));
    }
    buffer.put(end++, (byte) 0);
    return end;
  }

  private static void copyIn(Object array, ByteBuffer to) {
    if (array instanceof float[]) {
      to.asFloatBuffer().put((float[]) array);
    } else if (array instanceof double[]) {
      to.asDoubleBuffer().put((double[]) array);
    } else if (array instanceof long[]) {
      to.asLongBuffer().put((long[]) array);
    } else if (array instanceof int[]) {
      to.asIntBuffer().put((int[]) array);
    } else if (array instanceof short[]) {
      to.asShortBuffer().put((short[]) array);
    } else if (array instanceof byte[]) {
      to.duplicate().put((byte[]) array);
    } else {
      boolean[] flags = (boolean[]) array;
      for (int i = 0; i < flags.length; i++) {
        to.put(i, (byte) (flags[i] ? 1 : 0));
      }
    }
  }

  private static void copyOut(ByteBuffer from, Object array) {
    if (array instanceof float[]) {
      from.asFloatBuffer().get((float[]) array);
    } else if (array instanceof double[]) {
      from.asDoubleBuffer().get((double[]) array);
    } else if (array instanceof long[]) {
      from.asLongBuffer().get((long[]) array);
    } else if (array instanceof int[]) {
      from.asIntBuffer().get((int[]) array);
    } else if (array instanceof short[]) {
      from.asShortBuffer().get((short[]) array);
    } else if (array instanceof byte[]) {
      from.duplicate().get((byte[]) array);
    } else {
      boolean[] flags = (boolean[]) array;
      for (int i = 0; i < flags.length; i++) {
        flags[i] = from.get(i) != 0;
      }
    }
  }

  private static List<Tensor> readTensors(ByteBuffer description, String role) {
    List<Tensor> tensors = new ArrayList<>();
    for (int left = description.getInt(); left > 0; left--) {
      tensors.add(new Tensor(role, description));
    }
    return Collections.unmodifiableList(tensors);
  }

  static List<String> readStrings(ByteBuffer description) {
    List<String> texts = new ArrayList<>();
    for (int left = description.getInt(); left > 0; left--) {
      texts.add(readString(description));
    }
    return Collections.unmodifiableList(texts);
  }

  static String readString(ByteBuffer description) {
    byte[] text = new byte[description.getInt()];
    description.get(text);
    return new String(text, StandardCharsets.UTF_8);
  }

  private static native byte[] nativeDescribe();

  private static native long nativeCreate(int threads);

  private static native int nativeRun(long handle, int rows, Buffer[] buffers, long[] offsets);

  private static native int nativeRunFrame(
      long handle, ByteBuffer[] planes, int[] numbers, Buffer[] buffers, long[] offsets);

  private static native int nativeRegion(int width, int height, int rotation, float[] region);

  private static native byte[] nativeReason(long handle, int[] row);

  private static native int[] nativeTokenize(String text, String pair);

  private static native void nativeDestroy(long handle);

  /** One input or output. Its elements are dense and row-major. */
  public static final class Tensor {
    private final String role;
    private final String name;
    private final String type;
    private final int itemBytes;
    private final int[] shape;
    private final int size;
    final Class<?> arrayClass;
    private final String unit;
    private final List<String> columns;
    private final List<String> labels;

    Tensor(String role, ByteBuffer description) {
      this.role = role;
      name = readString(description);
      type = readString(description);
      itemBytes = description.getInt();
      shape = new int[description.getInt()];
      int product = 1;
      for (int axis = 0; axis < shape.length; axis++) {
        shape[axis] = description.getInt();
        product *= shape[axis];
      }
      size = product;
      unit = readString(description);
      columns = readStrings(description);
      labels = readStrings(description);
      arrayClass = arrayClassOf(type, itemBytes);
    }

    public String name() {
      return name;
    }

    /** As NumPy names it, such as "float32", "int64" or "bool"; or "string". */
    public String type() {
      return type;
    }

    public int[] shape() {
      return shape.clone();
    }

    /** The number of elements. */
    public int size() {
      return size;
    }

    /** The table's columns that fill a row, in order; empty if it is not part of a table. */
    public List<String> columns() {
      return columns;
    }

    /** For dates: "s", "ms", "us" or "ns", which they count since 1970. Otherwise null. */
    public String unit() {
      return unit.isEmpty() ? null : unit;
    }

    /** Returns a new direct buffer that fits this tensor. */
    public ByteBuffer allocate() {
      return allocate(size);
    }

    ByteBuffer allocate(int count) {
      if (holdsStrings()) {
        throw refuse("takes a String[], and no buffer");
      }
      return ByteBuffer.allocateDirect(bytesOf(count)).order(ByteOrder.nativeOrder());
    }

    @Override
    public String toString() {
      return "'" + name + "' (" + type + " " + Arrays.toString(shape) + ")";
    }

    /** The number of elements in so many rows. Their bytes fit an int. */
    int sizeFor(int rows) {
      long count = rows == AS_COMPILED ? size : (long) (size / shape[0]) * rows;
      if (count > Integer.MAX_VALUE / itemBytes) {
        throw refuse("takes over 2 GB for " + rows + " rows; pass fewer at a time");
      }
      return (int) count;
    }

    int bytesOf(int count) {
      return count * itemBytes;
    }

    boolean holdsStrings() {
      return arrayClass == String[].class;
    }

    /** Writes the labels that these indices stand for. */
    void name(ByteBuffer indices, String[] names) {
      for (int i = 0; i < names.length; i++) {
        names[i] = labels.get(itemBytes == 8 ? (int) indices.getLong(8 * i) : indices.getInt(4 * i));
      }
    }

    void checkArray(Object value, int count) {
      if (!arrayClass.isInstance(value) && !(value instanceof String[] && !labels.isEmpty())) {
        throw refuseType(value);
      }
      checkCount(java.lang.reflect.Array.getLength(value), count, "elements");
    }

    /** Checks a buffer, and returns its position in bytes. */
    long offsetOf(Buffer buffer, int count, boolean written) {
      ByteOrder order = orderOf(buffer);
      if (!buffer.isDirect()) {
        throw refuse("is not a direct buffer; pass an array, or a buffer from allocate()");
      }
      if (itemBytes > 1 && order != ByteOrder.nativeOrder()) {
        throw refuse("is in " + order + " order; set order(ByteOrder.nativeOrder()), then fill it");
      }
      if (written && buffer.isReadOnly()) {
        throw refuse("is read-only");
      }
      // Read once: the range that is checked is the range that is used, whatever other threads do.
      int position = buffer.position();
      if (buffer instanceof ByteBuffer) {
        checkCount(buffer.limit() - position, bytesOf(count), "bytes remaining");
        return position;
      }
      checkCount(buffer.limit() - position, count, "elements remaining");
      return (long) position * itemBytes;
    }

    IllegalArgumentException refuse(String problem) {
      return new IllegalArgumentException(role + " " + this + " " + problem + ".");
    }

    private IllegalArgumentException refuseType(Object value) {
      String given = value == null ? "null" : value.getClass().getSimpleName();
      String others = holdsStrings() ? "" : " or a direct buffer";
      return refuse("takes a " + arrayClass.getSimpleName() + others + ", not " + given);
    }

    private void checkCount(int given, int needed, String unit) {
      if (given != needed) {
        throw refuse("has " + given + " " + unit + ", and needs " + needed);
      }
    }

    /** Returns a buffer's byte order, if its elements suit this tensor. */
    private ByteOrder orderOf(Buffer buffer) {
      if (buffer instanceof ByteBuffer && !holdsStrings()) {
        return ((ByteBuffer) buffer).order();
      } else if (buffer instanceof FloatBuffer && arrayClass == float[].class) {
        return ((FloatBuffer) buffer).order();
      } else if (buffer instanceof DoubleBuffer && arrayClass == double[].class) {
        return ((DoubleBuffer) buffer).order();
      } else if (buffer instanceof LongBuffer && arrayClass == long[].class) {
        return ((LongBuffer) buffer).order();
      } else if (buffer instanceof IntBuffer && arrayClass == int[].class) {
        return ((IntBuffer) buffer).order();
      } else if (buffer instanceof ShortBuffer && arrayClass == short[].class) {
        return ((ShortBuffer) buffer).order();
      }
      throw refuseType(buffer);
    }

    /** Unsigned integers and float16 travel as the bits of the signed type of their size. */
    private static Class<?> arrayClassOf(String type, int itemBytes) {
      if (type.equals("float32")) {
        return float[].class;
      } else if (type.equals("float64")) {
        return double[].class;
      } else if (type.equals("bool")) {
        return boolean[].class;
      } else if (type.equals("string")) {
        return String[].class;
      } else if (itemBytes == 8) {
        return long[].class;
      } else if (itemBytes == 4) {
        return int[].class;
      }
      return itemBytes == 2 ? short[].class : byte[].class;
    }
  }
}
