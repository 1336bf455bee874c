import mlflow_export.churn.Model;

/** Calls the AAR that android_strings.py exports, as an app would. */
public class Churn {
  public static void main(String[] arguments) {
    try (Model model = Model.open()) {
      decide(model, 3, 95.5, "basic", "Köln");
      decide(model, 48, 40, "family", null); // a missing city
      decide(model, 12, 80, "platinum", "東京"); // neither was in the training data
    }
  }

  static void decide(Model model, double months, double bill, String plan, String city) {
    String[] decision = new String[1];
    model.run(
        new Object[] {new double[] {months, bill}, new String[] {plan, city}},
        new Object[] {decision, model.outputs().get(1).allocate()});
    System.out.println(decision[0]);
  }
}
