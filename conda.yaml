name: mlflow-export
channels:
  - conda-forge
dependencies:
  - python=3.11.7
  - pip
  - pip:
      - -c constraints.txt
      - .[sklearn,torch,tensorflow,boosters,transformers,sentence-transformers,openvino,tvm,tflite]
