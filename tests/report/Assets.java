import java.io.FileInputStream;

/** Calls the snippet as an app does, with a folder in place of its assets. */
public final class Assets {
  public static void main(String[] arguments) throws Exception {
    System.exit(Golden.check(path -> new FileInputStream(arguments[0] + "/" + path)) ? 0 : 1);
  }
}
