{
  fetchHub,
  licenses,
  mkModel,
  withOurVersion,
}:
mkModel {
  name = "smollm2";
  version = withOurVersion "1.0.0";
  src = ./model;
  files = fetchHub ./pin.json;
  meta = {
    description = "SmolLM2-135M-Instruct, as weights for the vLLM backend";
    license = licenses.asl20;
  };
}
