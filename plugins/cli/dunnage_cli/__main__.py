from dunnage_cli import main

main(prog_name="dunnage")
