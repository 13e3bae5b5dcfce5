{ fetchHub, licenses, mkModel, pinnedWheels }:
mkModel {
  name = "minilm";
  version = "1";
  src = ./models;
  files = fetchHub ./pin.json;
  # What it requires is only for downloading from the Hub.
  wheels = [ (pinnedWheels.tokenizers.override { requires = [ ]; }) ];
  meta = {
    description = "all-MiniLM-L6-v2 as a text-to-embedding ensemble";
    license = licenses.asl20;
  };
}
