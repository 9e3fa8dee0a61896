from fastser.cli import main

main()
