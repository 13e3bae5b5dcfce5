{ fetchHub, mkModel }:
mkModel {
  name = "embedder";
  src = ./models;
  files = fetchHub ./pin.json;
}
