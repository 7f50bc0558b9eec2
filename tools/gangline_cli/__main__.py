from gangline_cli.main import main

main()
