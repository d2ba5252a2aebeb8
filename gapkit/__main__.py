from gapkit.cli.app import main

main()
