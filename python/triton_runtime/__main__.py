from triton_runtime.cli.group import main

main(prog_name="triton-runtime")
