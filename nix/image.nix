# NVIDIA's binaries, taken from the image that `triton-runtime pin server` pinned.
# It has the attributes of nvidia-wheel.nix, and a package for each compiled backend.
{
  base,
  licenses,
  runJob,
  sourceTypes,
}:
let
  inherit (import ./lib.nix) readPins;
  pin = readPins 1 ./pins/server.json;
  inherit (pin) home version;
  license = with licenses; [
    asl20
    bsd3
    nvidiaContainer
    nvidiaCudaRedist
  ];

  input =
    path: file:
    import ./input.nix (baseNameOf path) {
      inherit (file) layer sha256 size;
      inherit (pin) digest source;
      kind = "image";
    };

  runtime = runJob "image_runtime" {
    inherit version;
    pname = "nvidia-image-runtime";
    arguments = {
      inherit (base) toolchain;
      files = builtins.mapAttrs input pin.runtime;
    };
  };

  # A store path for each set of files that the same packages need.
  groups = builtins.mapAttrs (
    name:
    { files, links }:
    let
      searched = builtins.concatMap (file: file.search or [ ]) (builtins.attrValues files);
      places = builtins.filter (place: place.group != name) (searched ++ builtins.attrValues links);
      binaries = builtins.filter (path: files.${path} ? search) (builtins.attrNames files);
    in
    runJob "image_files" {
      inherit version;
      pname = "nvidia-${builtins.substring 0 100 (builtins.replaceStrings [ "." ] [ "" ] name)}";
      tools = [ "pyelftools" ];
      arguments = {
        inherit links runtime;
        inherit (base) python toolchain;
        files = builtins.mapAttrs (path: file: file // { source = input path file; }) files;
        others = builtins.listToAttrs (
          map (
            { group, ... }:
            {
              name = group;
              value = groups.${group};
            }
          ) places
        );
        components = map (path: {
          name = path;
          description = "From ${pin.config_digest}";
        }) binaries;
      };
    }
  ) pin.groups;

  backend =
    name: pname:
    let
      # Where we have a backend of this name too, assembly prefers the variant.
      variant = if pname == "triton-${name}-backend" then name else "${name}+nvidia";
      tools = builtins.intersectAttrs { "/bin/trtexec" = null; } pin.groups.${name}.links;
    in
    runJob "links" {
      inherit pname version;
      arguments.links = {
        "backends/${variant}" = "${groups.${name}}${home}/backends/${name}";
      }
      // (if tools == { } then { } else { "bin/trtexec" = "${groups.${name}}/bin/trtexec"; });
      meta = {
        description = "NVIDIA's ${name} backend for Triton, with the libraries that it needs";
        license = license ++ [
          licenses.nvidiaCudnn
          licenses.nvidiaTensorrt
        ];
        sourceProvenance = [ sourceTypes.binaryNativeCode ];
      };
    }
    // {
      fromImage = true;
    };
in
{
  inherit license version;
  fromImage = true;
  server = "${groups.".server"}${home}";
  pythonBackend = "${groups.python}${home}/backends/python";
  backends = builtins.listToAttrs (
    map (name: {
      name = pin.backends.${name};
      value = backend name pin.backends.${name};
    }) (builtins.attrNames pin.backends)
  );
}
