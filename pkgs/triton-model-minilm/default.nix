{
  fetchHub,
  licenses,
  mkModel,
  pinnedWheels,
  withOurVersion,
}:
mkModel {
  name = "minilm";
  version = withOurVersion "1.0.0";
  src = ./models;
  files = fetchHub ./pin.json;
  # What it requires is only for downloading from the Hub.
  wheels = [ (pinnedWheels.tokenizers.override { requires = [ ]; }) ];
  meta = {
    description = "all-MiniLM-L6-v2 as a text-to-embedding ensemble";
    license = licenses.asl20;
  };
}
