from amr.cli.main import main

main()
