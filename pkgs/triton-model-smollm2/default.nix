{ fetchHub, licenses, mkModel }:
mkModel {
  name = "smollm2";
  version = "1";
  src = ./model;
  files = fetchHub ./pin.json;
  meta = {
    description = "SmolLM2-135M-Instruct, as weights for the vLLM backend";
    license = licenses.asl20;
  };
}
