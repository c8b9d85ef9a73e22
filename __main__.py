from .cli.main import layerline

if __name__ == "__main__":
    layerline()
