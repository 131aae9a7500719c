// A clang plugin that keeps the engine's layers apart. Code in a layer uses no function or field of
// a layer above or beside it, and only a layer's own code writes the fields of its state.h.
#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/ExprCXX.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

namespace {

using namespace clang;

struct Layer {
  StringRef folder;
  int height;
};

// The last stands for the files in src/engine itself, and for the runtime.
constexpr Layer layers[] = {{"core/", 0}, {"stream/", 1}, {"bulk/", 2}, {"wireup/", 3},
                            {"tag/", 4},  {"rma/", 4},    {"", 5}};

bool is_mutable_reference(QualType type) {
  return type->isReferenceType() && !type.getNonReferenceType().isConstQualified();
}

// A method with a const twin, such as find() or begin(), only gives access.
bool changes_object(const CXXMethodDecl& method) {
  return llvm::none_of(method.getParent()->lookup(method.getDeclName()), [](NamedDecl* overload) {
    const auto* twin = dyn_cast_or_null<CXXMethodDecl>(overload->getAsFunction());
    return twin && twin->isConst();
  });
}

class Checker : public ASTConsumer {
  StringRef file_of(SourceLocation at) const {
    const SourceManager& sources = context_->getSourceManager();
    const PresumedLoc place = sources.getPresumedLoc(at);
    return place.isValid() ? place.getFilename() : "";
  }

  // Null outside the engine and the runtime.
  const Layer* layer_of(SourceLocation at) const {
    const StringRef file = file_of(at);
    const StringRef rest = file.rsplit("src/engine/").second;
    if (rest.empty() && !file.contains("src/runtime/")) return nullptr;
    return llvm::find_if(layers, [&](const Layer& each) { return rest.starts_with(each.folder); });
  }
  const Layer* layer_of(const Decl& declaration) const {
    return layer_of(declaration.getCanonicalDecl()->getLocation());
  }

  template <unsigned Length>
  void report(const Expr& at, const char (&text)[Length], const NamedDecl& subject) const {
    DiagnosticsEngine& diagnostics = context_->getDiagnostics();
    diagnostics.Report(at.getExprLoc(), diagnostics.getCustomDiagID(DiagnosticsEngine::Error, text))
        << &subject;
  }

  void check_use(const Expr& use, const ValueDecl& used) const {
    if (!isa<FunctionDecl, FieldDecl>(used)) return;
    const Layer* const user = layer_of(use.getExprLoc());
    const Layer* const owner = layer_of(used);
    if (user && owner && owner != user && owner->height >= user->height)
      report(use, "%0 belongs to a layer that is not below this one", used);
  }

  // `writer` is the layer of the function that writes, if that is not the code at hand.
  void check_write(const Expr* target, const Layer* writer = nullptr) const {
    while (const auto* member = dyn_cast<MemberExpr>(target->IgnoreParenImpCasts())) {
      const ValueDecl& field = *member->getMemberDecl();
      const Layer* const owner = layer_of(field);
      if (owner && file_of(field.getLocation()).ends_with("/state.h")) {
        if (owner != layer_of(member->getExprLoc()) && owner != writer)
          report(*member, "%0 is state that only its own layer may write", field);
        return;
      }
      if (member->isArrow()) return;
      target = member->getBase();
    }
  }

  void check_call(const CallExpr& call, const FunctionDecl& callee) const {
    const Layer* const writer = layer_of(callee);
    ArrayRef<const Expr*> arguments(call.getArgs(), call.getNumArgs());
    const auto* const method = dyn_cast<CXXMethodDecl>(&callee);
    const Expr* object = nullptr;
    if (const auto* member_call = dyn_cast<CXXMemberCallExpr>(&call)) {
      object = member_call->getImplicitObjectArgument();
    } else if (method && isa<CXXOperatorCallExpr>(call)) {
      object = arguments.front();
      arguments = arguments.drop_front();
    }
    if (object && !object->getType()->isPointerType() && changes_object(*method))
      check_write(object, writer);
    for (const auto [argument, parameter] : llvm::zip(arguments, callee.parameters())) {
      if (is_mutable_reference(parameter->getType())) check_write(argument, writer);
    }
  }

  void check(const Stmt* statement) const {
    if (!statement) return;
    if (const auto* name = dyn_cast<DeclRefExpr>(statement)) {
      check_use(*name, *name->getDecl());
    } else if (const auto* member = dyn_cast<MemberExpr>(statement)) {
      check_use(*member, *member->getMemberDecl());
    } else if (const auto* binary = dyn_cast<BinaryOperator>(statement)) {
      if (binary->isAssignmentOp()) check_write(binary->getLHS());
    } else if (const auto* unary = dyn_cast<UnaryOperator>(statement)) {
      if (unary->isIncrementDecrementOp()) check_write(unary->getSubExpr());
    } else if (const auto* call = dyn_cast<CallExpr>(statement)) {
      if (call->getDirectCallee()) check_call(*call, *call->getDirectCallee());
    }
    for (const Stmt* child : statement->children()) check(child);
  }

  void check(const Decl* declaration) const {
    if (const auto* generic = dyn_cast<TemplateDecl>(declaration)) {
      if (generic->getTemplatedDecl()) check(generic->getTemplatedDecl());
    } else if (const auto* function = dyn_cast<FunctionDecl>(declaration)) {
      if (function->doesThisDeclarationHaveABody()) check(function->getBody());
    } else if (const auto* variable = dyn_cast<VarDecl>(declaration)) {
      check(variable->getInit());
    } else if (const auto* scope = dyn_cast<DeclContext>(declaration)) {
      for (const Decl* inner : scope->decls()) {
        if (layer_of(inner->getLocation())) check(inner);
      }
    }
  }

  void HandleTranslationUnit(ASTContext& context) override {
    context_ = &context;
    check(context.getTranslationUnitDecl());
  }

  ASTContext* context_ = nullptr;
};

class Plugin : public PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance&, StringRef) override {
    return std::make_unique<Checker>();
  }
  bool ParseArgs(const CompilerInstance&, const std::vector<std::string>&) override { return true; }
  ActionType getActionType() override { return AddAfterMainAction; }
};

const FrontendPluginRegistry::Add<Plugin> registration("layers", "checks the engine's layers");

}  // namespace
