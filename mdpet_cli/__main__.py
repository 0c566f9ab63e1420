from mdpet_cli.cli import main

main()
