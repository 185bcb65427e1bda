"""A gateway that guards requests on their way to a model server, and undoes its changes in the replies."""
