from fedga_secure.cli import main

main()
