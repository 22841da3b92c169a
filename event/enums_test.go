package event_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/roctap/roctap/event"
)

// assertListsEveryConstant compares listedValues with the constants of type T in the package's source, which reflection cannot enumerate.
func assertListsEveryConstant[T ~string](t *testing.T, listedValues []T) {
	t.Helper()
	typeName := reflect.TypeFor[T]().Name()
	paths, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	var declaredValues []T
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, isValue := node.(*ast.ValueSpec)
			if !isValue {
				continue
			}
			if name, isNamed := spec.Type.(*ast.Ident); isNamed && name.Name == typeName {
				for _, literal := range spec.Values {
					value, _ := strconv.Unquote(literal.(*ast.BasicLit).Value) // the parser has validated the literal
					declaredValues = append(declaredValues, T(value))
				}
			}
		}
	}
	if !slices.Equal(listedValues, declaredValues) {
		t.Errorf("the list of %s values is %q, expected %q", typeName, listedValues, declaredValues)
	}
}

// The consumers' tests iterate over these lists, so a new constant fails there until each consumer handles it.
func TestEnumListsAreComplete(t *testing.T) {
	assertListsEveryConstant(t, event.Roles())
	assertListsEveryConstant(t, event.LossKinds())
	assertListsEveryConstant(t, event.GPUStates())
	assertListsEveryConstant(t, event.ThreadStates())
}
