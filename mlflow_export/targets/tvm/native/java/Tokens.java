// After a change here, rebuild the class files as Model.java says.
package mlflow_export.template;

import java.util.Arrays;
import java.util.List;

/** The tokens of a text or a pair, without padding. Token i has place i in the model's outputs. */
public final class Tokens {
  // As in wordpiece.h. The status comes before the first token.
  private static final int FIELDS = 6;
  private static final int REJECTED = 3;
  private static final int TOO_LONG = 4;
  private static final int NOT_UNICODE = 5;

  private final int[] values;

  Tokens(int[] values) {
    if (values[0] == REJECTED) {
      throw new IllegalArgumentException(
          "The source model has no answer for this: it takes another number of texts, the one"
              + " that it never cuts is too long, or there is no token.");
    } else if (values[0] == TOO_LONG) {
      throw new IllegalArgumentException("A text has over 1,000,000 characters. Shorten it.");
    } else if (values[0] == NOT_UNICODE) {
      throw new IllegalArgumentException(
          "A text has half of a surrogate pair. Do not cut a String between the two.");
    } else if (values[0] != 0) {
      throw new OutOfMemoryError("There is not enough memory to tokenize a text.");
    }
    this.values = values;
  }

  public int size() {
    return values.length / FIELDS;
  }

  /** Its value in input_ids. */
  public int id(int token) {
    return field(token, 0);
  }

  /** Its value in token_type_ids. */
  public int type(int token) {
    return field(token, 1);
  }

  /** 0 in the first text, 1 in the second, and -1 for a token that the template adds. */
  public int sequence(int token) {
    return field(token, 2);
  }

  /** The pieces of one word have the same number; -1 for a token that the template adds. */
  public int word(int token) {
    return field(token, 3);
  }

  /** The token stands for {@code substring(start(token), end(token))} of its text. */
  public int start(int token) {
    return field(token, 4);
  }

  public int end(int token) {
    return field(token, 5);
  }

  /** One padded row for each of the model's inputs. */
  Object[] asInputs(List<Model.Tensor> tensors, int padId) {
    Object[] inputs = new Object[tensors.size()];
    for (int i = 0; i < inputs.length; i++) {
      boolean ids = tensors.get(i).name().equals("input_ids");
      boolean types = tensors.get(i).name().equals("token_type_ids");
      long[] row = new long[tensors.get(i).sizeFor(1)];
      Arrays.fill(row, ids ? padId : 0);
      for (int token = 0; token < size(); token++) {
        row[token] = ids ? id(token) : types ? type(token) : 1;
      }
      inputs[i] = row;
    }
    return inputs;
  }

  private int field(int token, int field) {
    if (token < 0 || token >= size()) {
      throw new IndexOutOfBoundsException("There are " + size() + " tokens, and no " + token + ".");
    }
    return values[1 + token * FIELDS + field];
  }
}
